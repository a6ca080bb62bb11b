"""Teams, with which the program's own kernels put and signal through haulway_device.cuh."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _arguments
from ._arguments import Seconds
from ._closable import Closable
from ._endpoint import Endpoint
from ._library import binding
from ._regions import Owner
from ._waiting import Deadline
from .errors import Error, InvalidError, TimeoutError
from .peer import Peer
from .view import View

Spans = View | Sequence[View | None]


class TeamInfo(NamedTuple):
    """How a team reaches one span of one peer."""

    direct: bool  # kernels store into it themselves
    path: str  # of a queued put
    why: str  # each faster path that was refused, with its reason
    error: Error | None  # what the peer has failed with


def _listed(spans: Spans) -> list[Any]:
    return list(spans) if isinstance(spans, list | tuple) else [spans]


def _span(view: View, owner: Owner) -> tuple[int, int, int]:
    """Its address, length and region."""
    if not view.nbytes:
        return 0, 0, 0
    if view._pages is not None or view._layout.layers or view._layout.span() != view.nbytes:
        raise InvalidError(f"a team's span is one contiguous range, and {view} is not")
    return view.address, view.nbytes, owner.region_id(view.address)


class Team(Closable):
    """Peers and memory that the program's own kernels can put to and signal.

    It comes from Agent.team(), and lives until it or its agent is closed.

    Kernels name a peer by its position in `peers`, and a place by a span's position and an offset.
    """

    __slots__ = ("peers",)

    def __init__(self, agent: Endpoint, peers: Sequence[Peer]) -> None:
        for peer in peers:
            if not isinstance(peer, Peer):
                raise InvalidError(f"expected a Peer, not {type(peer).__name__}")
        super().__init__(agent, binding.team_close)
        self.peers = tuple(peers)

    def _open(
        self,
        local: Spans,
        remote: Mapping[Peer, Spans],
        settings: tuple[int, int, int],
        timeout: Seconds,
    ) -> None:
        agent = self._agent
        spans = [_span(view, agent._check_own(view)) for view in _listed(local)]
        local_count, count = len(spans), max((len(_listed(s)) for s in remote.values()), default=0)
        for peer in self.peers:
            for view in (_listed(remote[peer]) + [None] * count)[:count]:
                spans.append((0, 0, 0) if view is None else _span(view, peer._remote_owner(view)))
        binding.open_team(
            agent,
            self._handles,
            [peer._handle for peer in self.peers],
            local_count,
            [number for span in spans for number in span[:2]],
            [span[2] for span in spans],
            *settings,
            0 if timeout is None else max(1, _arguments.microseconds(timeout)),
        )

    def __repr__(self) -> str:
        return f"<haulway.Team of {len(self.peers)} peers>"

    @property
    def handle(self) -> np.void:
        """The haul_device_team to pass to a CuPy kernel. Use bytes() on it for other launchers."""
        data = binding.team_handle(self._handle)
        handle: np.void = np.frombuffer(data, [("words", np.uint64, len(data) // 8)]).copy()[0]
        return handle

    def arm(self) -> None:
        """Starts to serve the kernels' commands. A thread polls, taking a core, until disarm()."""
        binding.team_arm(self._handle)

    def disarm(self, timeout: Seconds = None) -> None:
        """Waits until the commands of finished kernels are done, and then stops the polling."""
        if not Deadline(timeout).wait(functools.partial(binding.team_disarm, self._handle)):
            raise TimeoutError(f"the team's commands have not ended within {timeout} s")

    def info(self, peer: Peer, span: int = 0) -> TeamInfo:
        """Returns how the team reaches that span of the peer, and whether the peer has failed."""
        if peer not in self.peers:
            raise InvalidError(f"{peer!r} is not in the team")
        place = self.peers.index(peer), _arguments.unsigned(span, "the span", 32)
        return TeamInfo(*binding.team_info(self._handle, *place))
