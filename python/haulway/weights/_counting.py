"""Finds publishers whose own counts of versions do not name the same steps of training.

A collective lies between two steps, so every rank has ended its first publish() before any begins
its second. A rank that was made later than another's first publish(), and breaks that order, has
restarted. No clock is shared: each publisher gives ages, and the subscriber works out the earliest
and the latest time on its own clock that each can stand for.
"""

import math
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ._mailbox import Message
from ._ticket import Source

_MADE, _FIRST_BEGUN, _FIRST_ENDED, _SECOND_BEGUN = _EVENTS = range(4)
_DRIFT = 1e-4  # how much a clock may gain or lose, as a share of the time


class Timeline:
    """A publisher's first events, by its own clock."""

    def __init__(self) -> None:
        self._times: list[float | None] = [time.monotonic(), None, None, None]
        self._first = 0  # version
        self._given_from = math.inf  # the first version whose number the program gave

    def begin(self, version: int, is_given: bool) -> None:
        if is_given:
            self._given_from = min(self._given_from, version)
        if not self._first:
            self._times[_FIRST_BEGUN] = time.monotonic()
        elif version > self._first and self._times[_SECOND_BEGUN] is None:
            self._times[_SECOND_BEGUN] = time.monotonic()

    def end(self, version: int) -> None:
        if not self._first:
            self._first, self._times[_FIRST_ENDED] = version, time.monotonic()

    def report(self, question: Message, version: int = 0) -> Message:
        """The fields for an answer to that message, about that version."""
        now = time.monotonic()
        return {
            "sent": question.get("sent", 0),
            "waited": now - question["received"],
            "ages": [None if at is None else now - at for at in self._times],
            "counted": 0 < version < self._given_from,
        }


class Bounds:
    """When one publisher's events were, by the subscriber's clock. Each answer narrows that."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.earliest, self.latest = [-math.inf] * len(_EVENTS), [math.inf] * len(_EVENTS)
        self.answered = 0.0  # when the last question that it has answered was sent
        self.counted = False  # it has numbered the version in question by itself

    def add(self, answer: Message) -> None:
        self.answered = max(self.answered, answer["sent"])
        not_before = answer["sent"] + answer["waited"] * (1 - _DRIFT)
        for event, age in zip(_EVENTS, answer["ages"], strict=True):
            self.earliest[event] = max(self.earliest[event], not_before - (age or 0) * (1 + _DRIFT))
            if age is not None:
                latest = answer["received"] - age * (1 - _DRIFT)
                self.latest[event] = min(self.latest[event], latest)


def restarted(publishers: Sequence[Bounds], surely: bool) -> NDArray[np.bool_]:
    """At [a, b], whether b has begun to count after a: `surely`, or as far as the bounds allow."""
    earliest = np.array([each.earliest for each in publishers])
    latest = np.array([each.latest for each in publishers])
    of_a, of_b = (latest, earliest) if surely else (earliest, latest)
    is_newer = of_a[:, _FIRST_BEGUN, None] < of_b[:, _MADE]
    is_out_of_order = of_a[:, _SECOND_BEGUN, None] < of_b[:, _FIRST_ENDED]
    # If b has kept that order by chance, tickets that were gathered again for its sake show it.
    published = np.array([each.source.published for each in publishers])
    is_repeat = np.array([each.source.is_repeat for each in publishers])
    has_joined = (published[:, None] == published + 1) & is_repeat[:, None] & ~is_repeat
    counted = np.array([each.counted for each in publishers])
    found: NDArray[np.bool_] = is_newer & (is_out_of_order | has_joined) & counted
    np.fill_diagonal(found, False)
    return found
