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
    + r"(?:yes|yeah|yep|sure|okay|ok|correct|right|go ahead|please do|do it|that's (?:right|correct|fine)|please)\b"
)
_NO = re.compile(r"\b(?:no(?! problem)|nope|not|don't|wait|but|actually|instead|hold on|hang on|wrong)\b")
_AGAIN = re.compile(r"\b(?:again|another|one more|second time)\b")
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


def agrees(text: str) -> bool:
    """A plain yes: anything hedged or long is not consent."""
    words = plain(text)
    return bool(_YES.match(words)) and not _NO.search(words) and not asks(text) and len(words.split()) <= 6


def declines(text: str) -> bool:
    return bool(_NO.search(plain(text)))


def repeats(text: str) -> bool:
    return bool(_AGAIN.search(plain(text)))


def points_back(text: str) -> bool:
    return bool(_POINTS_BACK.search(plain(text)))
