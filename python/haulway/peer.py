"""Another agent, and the transfers to and from its memory."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _pairing, _regions
from ._arguments import Seconds
from ._library import binding
from ._waiting import Deadline, Stopping, refuse_pickling
from .errors import ClosedError, InvalidError, PeerLostError
from .transfer import Add, PostOptions, Set, Transfer
from .view import View

if TYPE_CHECKING:
    from typing_extensions import Unpack

Views = View | Sequence[View]
Operation = Literal["read", "write"]
State = Literal["connecting", "connected", "lost"]
_OPERATIONS = {"read": binding.READ, "write": binding.WRITE}


def _settings(
    op: str, one_sided: bool, network: bool, sm_budget: int | None
) -> tuple[int, int, int]:
    """The operation, flags and SM budget, as the binding takes them."""
    if not isinstance(op, str) or op not in _OPERATIONS:
        raise InvalidError(f'the operation is {op!r}; it must be "read" or "write"')
    flags = (binding.XFER_ONE_SIDED if one_sided else 0) | (binding.XFER_NETWORK if network else 0)
    budget = -1 if sm_budget is None else _arguments.unsigned(sm_budget, "sm_budget", 32)
    return _OPERATIONS[op], flags, budget


class Peer:
    """Another agent. It comes from Agent.load(), Agent.connect() or an event.

    Its attributes are its `name`, its `id`, which is new after each restart, and the local `agent`.
    """

    def __init__(self, agent: Any, handle: int, name: str, peer_id: int) -> None:
        self.agent = agent
        self.name = name
        self.id = peer_id  # random, and new after each restart
        self._handle = handle

    def __repr__(self) -> str:
        return f"<haulway.Peer {self.name!r}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling(self, "send the peer's blob, and load() it with the other process's agent")

    def _info(self) -> binding.PeerInfo:
        self.agent._check()
        return binding.PeerInfo(self._handle)

    @property
    def state(self) -> State:
        """One of "connecting", "connected" and "lost"."""
        return self._info().state

    @property
    def reason(self) -> str:
        """Why the peer is lost. It is empty for a peer that is not."""
        return self._info().reason

    @property
    def same_host(self) -> bool:
        """Whether the peer is on this machine, and in this network namespace."""
        return self._info().same_host

    @property
    def is_visitor(self) -> bool:
        """Whether the peer has loaded this agent, but this agent has not loaded the peer.

        Such an inbound peer can be notified and revoked, but its memory cannot be reached.
        """
        return self._info().is_visitor

    def lookup(self, name: str, timeout: Seconds = 10) -> View:
        """Returns a view of the peer's memory of this name, with its shape, strides and dtype.

        It asks the peer, and waits for the name to appear: NotFoundError after `timeout`.
        """
        deadline = Deadline(timeout)
        self.agent._check()
        _regions.sync(self, deadline)
        return self._view(_regions.look_up(self, name, deadline))

    def regions(self) -> list[View]:
        """Returns the peer's registrations that this agent knows of, named or not, oldest first.

        Each is a flat view of bytes, except that a registered slice with gaps keeps its shape.
        """
        self.agent._check()
        known = binding.regions_of(self._handle)
        return [self._view(_regions.Remote(self, region, False)) for region in known]

    def _view(self, memory: _regions.Remote) -> View:
        return View(self.agent, memory, memory.layout)

    def read(self, local: Views, remote: Views, **post: "Unpack[PostOptions]") -> Transfer:
        """Starts to copy `remote` into `local`. The keywords are those of Transfer.post()."""
        transfer = Transfer(self)
        if not transfer._prepare_again(binding.READ, 0, -1, local, remote):
            transfer = self.prepare("read", local, remote)
        return transfer.post(**post)

    def write(self, local: Views, remote: Views, **post: "Unpack[PostOptions]") -> Transfer:
        """Starts to copy `local` into `remote`. The keywords are those of Transfer.post()."""
        transfer = Transfer(self)
        if not transfer._prepare_again(binding.WRITE, 0, -1, local, remote):
            transfer = self.prepare("write", local, remote)
        return transfer.post(**post)

    def prepare(
        self,
        op: Operation,
        local: Views,
        remote: Views,
        *,
        one_sided: bool = False,
        network: bool = False,
        sm_budget: int | None = None,
        layered: bool = False,
    ) -> Transfer:
        """Checks two views of equal shape and dtype, and moves nothing until Transfer.post().

        Two lists of views make one transfer of all their pairs.

        one_sided: never stage, so that the peer's CPU touches no data.
        network:   use a network engine, also for a peer on this host.
        sm_budget: the GPU copy kernel's thread blocks, in place of the agent's option.
        layered:   the first axis is the layer, so that a Cue can release one after another.
        """
        settings, transfer = _settings(op, one_sided, network, sm_budget), Transfer(self)
        if not layered and transfer._prepare_again(*settings, local, remote):
            return transfer
        pairs = self._pairs(local, remote)
        transfer._memory = tuple({mine._owner for mine, _ in pairs if mine._owner.sources})
        if isinstance(local, View) and isinstance(remote, View) and not layered:
            groups, is_reusable = _pairing.describe(local, remote, op == "write")
            transfer._prepare(*settings, groups)
            if is_reusable:
                transfer._remember(settings[0], local, remote, groups)
        else:
            transfer._prepare(*settings, _pairing.describe_many(pairs, op == "write", layered))
        if layered:
            transfer._layers = math.gcd(*(len(mine) for mine, _ in pairs))
        return transfer

    def _prepare_read(self, groups: binding.Groups, memory: Iterable[Any]) -> Transfer:
        """As prepare(), for groups that lie in these registrations of this agent's."""
        transfer = Transfer(self)
        transfer._memory = tuple(owner for owner in memory if owner.sources)
        transfer._prepare(*_settings("read", False, False, None), groups)
        return transfer

    def _pairs(self, local: Views, remote: Views) -> list[tuple[View, View]]:
        sides: list[Any] = [s if isinstance(s, list | tuple) else [s] for s in (local, remote)]
        if len(sides[0]) != len(sides[1]):
            raise InvalidError(f"{len(sides[0])} local views and {len(sides[1])} remote ones")
        pairs = list(zip(*sides, strict=True))
        for mine, theirs in pairs:
            self.agent._check_own(mine)
            self._remote_owner(theirs)
        return pairs

    def prepare_blocks(
        self,
        op: Operation,
        blocks: ArrayLike,
        *,
        one_sided: bool = False,
        network: bool = False,
        sm_budget: int | None = None,
    ) -> Transfer:
        """Prepares a transfer as prepare() does, from rows of addresses.

        blocks: N x 3 integers: the local address, the remote address and the length in bytes.
        """
        table = np.asarray(blocks)
        if table.size and (table.ndim != 2 or table.shape[1] != 3 or table.dtype.kind not in "iu"):
            raise InvalidError(f"blocks are N x 3 integers, not {table.shape} of {table.dtype}")
        settings, transfer = _settings(op, one_sided, network, sm_budget), Transfer(self)
        transfer._prepare_blocks(*settings, np.ascontiguousarray(table, np.uint64))
        return transfer

    def _remote_owner(self, view: View) -> _regions.Remote:
        if not isinstance(view, View):
            raise InvalidError(f"expected a view from lookup(), not {type(view).__name__}")
        owner = view._owner
        if not isinstance(owner, _regions.Remote):
            raise InvalidError(f"{view} is this agent's own; the peer's view comes second")
        if owner.peer._handle != self._handle:
            if owner.peer.id == self.id and view._agent is self.agent:
                raise ClosedError(f"{view} was looked up before its peer was closed")
            raise InvalidError(f"{view} was looked up at {owner.peer}, not at {self}")
        return owner

    def signal(
        self, signal: Add | Set | View, *, fence: bool = False, after: Any = None
    ) -> Transfer:
        """Sends a signal without data. The keywords are those of Transfer.post()."""
        return self.prepare_blocks("write", []).post(signal=signal, fence=fence, after=after)

    def notify(self, message: _arguments.Message, *, after: Any = None) -> None:
        """Queues a notification, and never waits. Those of one thread arrive in order.

        after: the CUDA stream whose queued work must end before it is sent. The default is the
               current stream of each GPU on which this agent has memory. False sends it at once.
        """
        agent, data = self.agent, _arguments.message(message)
        agent._check()
        marks = () if after is False else agent._order.marks(agent, None, after, True)
        binding.notify(self._handle, data, marks)

    def unload(self, blob: bytes) -> None:
        """Forgets the regions that this blob of the peer's describes."""
        self.agent._check()
        binding.unload_peer(self._handle, _arguments.data(blob, "a blob"))

    def revoke(self, timeout: Seconds = None) -> None:
        """Fails this peer's transfers to and from the local agent's memory, until restore()."""
        self.agent.revoke(self.id, timeout)

    def restore(self) -> None:
        """Gives this peer its access back after revoke()."""
        self.agent.restore(self.id)

    def close(self, timeout: Seconds = None) -> None:
        """Sends queued notifications, cancels the peer's transfers and disconnects.

        If the notifications cannot be delivered, it closes the peer and raises PeerLostError.
        """
        deadline = Deadline(timeout)
        with Stopping(self.agent):
            try:
                deadline.insist(binding.remove_peer, self._handle)
            except PeerLostError:
                deadline.insist(binding.remove_peer, self._handle)
                raise
