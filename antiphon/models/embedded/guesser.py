"""Guesses the next few tokens, for the model to check in one pass.

On a quick processor a pass is bound by reading the weights, so checking five tokens costs little more than making
one. A wrong guess changes nothing but that cost.
"""

from collections.abc import Sequence

MOST_REMEMBERED = 50_000
Table = dict[tuple[int, ...], int]


class Guesser:
    """From what followed the same tokens in earlier replies or, failing that, in this prompt."""

    def __init__(self) -> None:
        self._earlier: Table = {}

    def learn(self, tokens: Sequence[int]) -> None:
        """The last token, as what follows the three before it."""
        if len(self._earlier) >= MOST_REMEMBERED:
            self._earlier.clear()
        self._earlier[tuple(tokens[-4:-1])] = tokens[-1]

    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        recent = tokens[-256:]
        pairs = {(first, second): third for first, second, third in zip(recent, recent[1:], recent[2:], strict=False)}
        run = list(tokens[-3:])
        while len(run) < most + 3:
            token = self._earlier.get(tuple(run[-3:]), pairs.get((run[-2], run[-1])))
            if token is None:
                break
            run.append(token)
        return run[3:]
