"""What a call's time costs. Tokens never enter a price."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction

from antiphon.settings import Rate

DAY_MS = 86_400_000
Span = tuple[int, int]


@dataclass(frozen=True)
class Share:
    occupied_ms: int
    billed_ms: int
    micros: int


@dataclass(frozen=True)
class Tab:
    """A call's occupied time so far. The wall clock is read once, for its start."""

    id: str
    tenant: str
    agent: str
    started_ms: int
    rate: Rate
    spans: Sequence[Span] = ()  # in order and apart, in milliseconds from the start

    @property
    def occupied_ms(self) -> int:
        return sum(end - start for start, end in self.spans)

    @property
    def billed_ms(self) -> int:
        return rounded_up(self.rate, self.occupied_ms) if self.spans else 0

    def by_day(self) -> dict[date, Share]:
        """What rounding adds falls on the last day, and the days' amounts add up to the call's exactly."""
        occupied = {self.started_ms // DAY_MS: 0} if not self.spans else {}
        for span in self.spans:
            start, end = (self.started_ms + at for at in span)
            for day in range(start // DAY_MS, max(start, end - 1) // DAY_MS + 1):
                occupied[day] = occupied.get(day, 0) + min(end, (day + 1) * DAY_MS) - max(start, day * DAY_MS)
        shares, before = {}, 0
        for day, ms in occupied.items():
            billed = self.billed_ms - before if day == max(occupied) else ms
            cost = micros(self.rate, before + billed) - micros(self.rate, before)
            shares[date(1970, 1, 1) + timedelta(days=day)] = Share(ms, billed, cost)
            before += billed
        return shares


def rounded_up(rate: Rate, ms: int) -> int:
    step = round(rate.increment_s * 1000)
    return max(round(rate.minimum_s * 1000), -(-ms // step) * step)


def micros(rate: Rate, billed_ms: int) -> int:
    """Millionths of the currency, with a half rounded up."""
    return math.floor(Fraction(rate.price_per_minute) * billed_ms * 1_000_000 / 60_000 + Fraction(1, 2))


def amount(micros: int) -> Decimal:
    return Decimal(micros).scaleb(-6)


def union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged
