"""What kind of thing the caller is doing, where English wording alone can tell."""

import re

from antiphon.conversation.cues import plain

_LEAD = r"(?:(?:oh|okay|ok|so|and|well|now|then|also|hi|hello|hey|actually|sorry|wait|but|yeah|yes|no|please|just) )*"
_REFUSAL = re.compile(
    _LEAD + r"(?:don't(?! forget)|do not|no need|never|i (?:don't|do not) (?:want|need)|there's no need)\b"
)
_THANKS = re.compile(_LEAD + r"(?:thanks|thank you|cheers)\b")
_WISH = re.compile(
    r"\b(?:want|need|'d (?:like|love)|would (?:like|love)|looking|wonder\w*|interested|trying|"
    r"please|can you|could you)\b"
)
_STATEMENT = re.compile(_LEAD + r"(?:i|we|he|she|they|it|that|this|you|my|our|his|her|their|the|there)\b")
_QUESTION = re.compile(_LEAD + r"(?:what|when|where|who|why|how|which|is|are|do|does|did|will|has|have)\b")
_CANCEL = re.compile(
    r"\b(?:never ?mind|forget (?:it|that|about)|don't bother|scrap that|call it off|changed my mind|"
    r"(?:cancel|abort|drop) (?:it|that|this|everything|the (?:search|request|task))|stop (?:\w+ing|the|that \w+))\b|^"
    + _LEAD
    + "cancel$"
)
_AMENDMENT = re.compile(
    r"(?i)^(?:(?:oh|um|uh|please|can you|could you|can we|let's)\b[,.]? )*"
    r"(?P<marker>(?:(?:no|wait|sorry|actually|I mean|I meant|make (?:it|that)|change (?:it|that) to)\b[,.]? )*)"
    r"(?P<value>.+?)(?P<instead> instead)?(?:,? please)?[.?!]?$"
)
_STATUS = re.compile(
    r"\bhow (?:much )?long(?:er)?(?: (?:\w+ ){0,5}take\b| (?:will|does|is) (?:it|that|this)\b| to go|$)|"
    r"\bhow(?:'s| is) (?:it|that) (?:going|coming)|\bany (?:luck|news|updates?|progress|results?)\b|"
    r"\b(?:done|finished|ready|anything|back) yet\b|\bare you (?:still|done|finished|nearly|almost|there)\b|"
    r"\bwhat(?:'s| is) (?:the status|taking|happening)|\bwhat are you (?:doing|working on)|"
    r"\bwhen will (?:it|that|you) be"
)
_CAREFUL = re.compile(
    r"\b(?:think (?:\w+ ){0,4}(?:carefully|hard|through|deeply|over)|carefully (?:think|consider|work)|"
    r"careful thought|step by step|take your time|(?:work (?:it|this|that)|figure(?: it| this| that)?) out|"
    r"work out (?:how|what|which|whether)|reason (?:through|about)|analy[sz]e|pros and cons|trade ?offs?)\b"
)
_WEIGHING = re.compile(r"\b(?:compare|cheaper|better|worth|should (?:i|we) \w+ .* or|strategy|prove|calculate)\b")
_YES = re.compile(
    _LEAD
    + r"(?:yes|yeah|yep|sure|okay|ok|correct|right|go ahead|please do|do it|please|great|good|perfect|fine|"
    + r"al+ ?right|exactly|(?:that's|that is|that sounds|sounds) (?:right|correct|fine|good|great|perfect))\b"
)
_NO = re.compile(r"\b(?:no(?! problem)|nope|not|don't|wait|but|actually|instead|hold on|hang on|wrong)\b")
_AGAIN = re.compile(r"\b(?:again|another|one more|second time)\b")
_WORLDLY = re.compile(
    r"\b(?:my(?! name)|our|today|tonight|tomorrow|yesterday|(?:this|next|last) (?:week\w*|month)|right now|current\w*|"
    r"latest|weather|forecast|news|prices?|in stock|available|status|look (?:\w+ )?up)\b|"
    r"(?:^|\b(?:please|you|to|and) )(?:book|reserve|order|buy|pay|cancel|send|email|text|call|check|find|search|"
    r"schedule|set|turn|play|add|remove|change|track|transfer|remind|get me)\b"
)
_SMALL_TALK = re.compile(
    _LEAD + r"(?:|good \w+|bye|goodbye|how are you(?: doing)?(?: today)?|who are you|what(?:'s| is) your name|"
    r"can you hear me|are you there|what can you do|(?:can you |could you )?(?:repeat|say) that(?: again)?|"
    r"hi|hello|hey|okay|ok|yes|yeah|no|sorry|wait|stop|what|pardon|great|(?:thanks|thank you)(?: \w+){0,4})"
    r"(?: there| please)?"
)
_GOODBYE = re.compile(
    r"\b(?:good ?bye|bye|hang up|end (?:the|this) call|that(?:'s| is| will be|'ll be) all)"
    r"(?: now| then| for (?:now|today)| please| thanks| thank you)*$"
)
_ORDER = re.compile(
    _LEAD + r"(?:add|book|buy|call|cancel|change|check|convert|find|get|give|look|make|order|pay|play|put|read|remind|"
    r"remove|reserve|search|send|set|show|start|tell|track|transfer|turn)\b"
)
_ASKS_FOR = re.compile(r"\b(?:(?:can|could|would|will|may|shall) (?:you|i|we)|possible|how about|why don't|mind)\b")
_WHETHER_DONE = re.compile(
    _LEAD + r"(?:(?:did|have) (?:you|i|we)|(?:is|was|has|are|were) (?:\w+ ){1,5}(?:\w+ed|paid|sent|done|through))\b"
)
_ELLIPSIS = re.compile(r"(?i)(?:(?:and|okay|ok|so),? )*(?:and|what about|how about) ((?:\S+ ){0,3}\S+?)[.?]?")
_LOOKING = re.compile(
    r"\b(?:see|look(?:ing)? at|pictures?|images?|photos?|camera|video|screen|holding|wearing|show(?:ing|n)|colou?r|"
    r"describe|this|these)\b"
)
_SPEAK_NOW = re.compile(
    r"(?:(?:please|now|immediately|first) )*(?:greet|say|tell|ask|introduce|welcome|speak first|(?:start|begin|open) "
    r"(?:by|with|the))\b"
)
_PERSON = (
    r"(?:an? |the |your )?(?:real |live |actual )?"
    r"(?:person|human(?: being)?|operator|agent|representative|manager|receptionist|someone|somebody)"
)
_FOR_A_PERSON = re.compile(
    rf"\b(?:(?:speak|talk) (?:to|with)|get me|give me|i (?:want|need)|connect me (?:to|with)) {_PERSON}"
    rf"(?: (?:else|there|please|now|instead|about .*))*$|\b(?:transfer (?:me|my call)(?: to| please|$)|put me through)|"
    rf"^{_PERSON}(?: please)?$"
)
_POINTS_BACK = re.compile(r"\b(?:it|that|there|them|those|same|(?:what|how) about)\b")


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.?!])\s+(?=[A-Z])", text)


def asks(sentence: str) -> bool:
    return sentence.endswith("?") or bool(_QUESTION.match(plain(sentence)))


def refuses(sentence: str) -> bool:
    return bool(_REFUSAL.match(plain(sentence)))


def requests(sentence: str) -> bool:
    """A question, a wish or an order, as against thanks, a refusal or a mere mention."""
    words = plain(sentence)
    if refuses(sentence):
        return False
    return asks(sentence) or bool(_WISH.search(words)) or not (_THANKS.match(words) or _STATEMENT.match(words))


def cancels(text: str) -> bool:
    return bool(_CANCEL.search(plain(text))) and not re.search(r"\b(?:don't|do not) (?:cancel|stop)", plain(text))


def amendment(text: str) -> str | None:
    """The new value in "make it Friday"."""
    found = _AMENDMENT.match(text)
    if not found or not (found["marker"] or found["instead"]) or len(found["value"].split()) > 6:
        return None
    return found["value"] if requests(found["value"]) and not _QUESTION.match(plain(found["value"])) else None


def amends_outright(text: str) -> bool:
    return bool(re.search(r"\b(?:make (?:it|that)|change (?:it|that)|i meant?|instead)\b", plain(text)))


def asks_status(text: str) -> bool:
    return bool(_STATUS.search(plain(text)))


def needs_thought(text: str) -> bool:
    """A request to think, or a long question with figures to work through or choices to weigh."""
    words = plain(text)
    if not any(map(requests, sentences(text))):
        return False
    figures = len(re.findall(r"\d[\d.,:]*", text))
    weighs = bool(_WEIGHING.search(words))
    computes = figures >= 2 and bool(re.search(r"\b(?:how (?:much|many|long|far|old)|what(?:'s| is| time))\b", words))
    return bool(_CAREFUL.search(words)) or (len(words.split()) >= 14 and (weighs or computes))


def needs_the_world(text: str) -> bool:
    """An action, or live or personal information: what no model can answer from memory."""
    return any(requests(sentence) and _WORLDLY.search(plain(sentence)) for sentence in sentences(text)) and not (
        small_talk(text)
    )


def small_talk(text: str) -> bool:
    return all(_SMALL_TALK.fullmatch(plain(sentence)) for sentence in sentences(text))


def says_goodbye(text: str) -> bool:
    words = plain(text)
    return bool(_GOODBYE.search(words)) and not re.search(r"\b(?:don't|not|before|say|word|you for)\b", words)


def asks_for_a_person(text: str) -> bool:
    wishes = [plain(one) for one in sentences(text) if requests(one)]
    return any(_FOR_A_PERSON.search(wish) and not re.search(r"\b(?:don't|not|did)\b", wish) for wish in wishes)


def starts_something(text: str) -> bool:
    """A question or an order of its own, as against the answer to one of ours."""
    return any(
        asks(one) or orders(one) or re.search(r"\b(?:want|need|like|can you|could you) ", plain(one))
        for one in sentences(text)
    )


def orders(sentence: str) -> bool:
    return bool(_ORDER.match(plain(sentence)))


def offers(agent_said: str) -> bool:
    """Whether a yes would accept something."""
    last = plain(sentences(agent_said)[-1])
    return (
        agent_said.endswith("?")
        and bool(re.match(r"(?:\w+ )?(?:shall|should|would|do|can|may|want)\b", last))
        and not re.match("wh|how", last)
    )


def only_enquires(sentence: str) -> bool:
    """ "Is there a taxi?" does. "Can I get a taxi?" asks for one."""
    words = plain(sentence)
    return bool(_QUESTION.match(words)) and not _WISH.search(words) and not _ASKS_FOR.search(words)


def asks_whether_done(text: str) -> bool:
    return bool(_WHETHER_DONE.match(plain(text)))


def ellipsis(text: str) -> str | None:
    """The new value in "and in London?"."""
    found = _ELLIPSIS.fullmatch(text)
    return found[1] if found and not starts_something(found[1]) and not re.search(r"\byou", found[1]) else None


def about_a_picture(text: str) -> bool:
    return any(map(requests, sentences(text))) and bool(_LOOKING.search(plain(text)))


def calls_for_speech(instruction: str) -> bool:
    """ "Greet the caller" does, and "keep your answers short" does not."""
    return any(_SPEAK_NOW.match(plain(sentence)) for sentence in sentences(instruction))


def agrees(text: str) -> bool:
    """A plain yes: anything hedged or long is not consent."""
    words = plain(text)
    return bool(_YES.match(words)) and not _NO.search(words) and not asks(text) and len(words.split()) <= 6


def declines(text: str) -> bool:
    return bool(_NO.search(plain(text)))


def lists(text: str) -> bool:
    return bool(re.search(r"\b(?:and|both|each|also|plus|then|all)\b", plain(text)))


def repeats(text: str) -> bool:
    return bool(_AGAIN.search(plain(text)))


def points_back(text: str) -> bool:
    return bool(_POINTS_BACK.search(plain(text)))
