"""Cues, with which a CUDA stream or graph releases a transfer and waits for it, layer by layer."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _arguments, _memory
from ._arguments import Seconds
from ._closable import Closable
from ._endpoint import Endpoint
from ._library import binding
from ._waiting import Deadline, Stopping
from .errors import Error, InvalidError, TimeoutError
from .peer import Peer, Views
from .transfer import PostOptions, Transfer
from .view import View

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Cue(Closable):
    """Lets a CUDA stream or graph start a transfer, and wait for one, layer by layer.

    It comes from Agent.cue(), and lives until it or its agent is closed. Holds that are queued
    then still store their status, so the agent keeps that tensor alive.

    Capture release() and hold() once. Then, before each replay, begin a round on the stream of that
    replay with write(), read(), post() or expect().
    """

    __slots__ = ("layers",)

    def __init__(self, agent: Endpoint, layers: int) -> None:
        if not _arguments.unsigned(layers, "the number of layers", 32):
            raise InvalidError("a cue has at least one layer")
        super().__init__(agent, binding.cue_close)
        self.layers = layers

    def _open(self, status: Any, timeout: Seconds) -> None:
        memory, *others = _memory.inspect(status)
        layout = memory.layout
        if layout.dtype != "int32" or any(size != 1 for size in layout.shape) or others:
            raise InvalidError(f"a cue's status is one int32, not {layout.shape} of {layout.dtype}")
        timeout_us = 0 if timeout is None else max(1, _arguments.microseconds(timeout))
        binding.open_cue(self._agent, self._handles, layout.address, self.layers, timeout_us)
        # A queued hold may write the status after the cue is closed or dropped.
        self._agent._cue_statuses[layout.address] = memory.keep

    def __repr__(self) -> str:
        return f"<haulway.Cue of {self.layers} layers>"

    # Rounds. These cannot be captured.

    def write(
        self, stream: Any, peer: Peer, local: Views, remote: Views, **post: "Unpack[PostOptions]"
    ) -> Transfer:
        """Begins a round that writes `local` to `remote`, each layer once release() has passed it.

        The views' first axis is the layer. A signal that adds is sent after each layer. A signal
        that sets, and a notification, are sent after the last.
        """
        return self.post(
            stream, peer.prepare("write", local, remote, layered=self.layers > 1), **post
        )

    def read(
        self, stream: Any, peer: Peer, local: Views, remote: Views, **post: "Unpack[PostOptions]"
    ) -> Transfer:
        """Begins a round that reads `remote` into `local`, layer by layer as in write()."""
        return self.post(
            stream, peer.prepare("read", local, remote, layered=self.layers > 1), **post
        )

    def post(self, stream: Any, transfer: Transfer, **post: "Unpack[PostOptions]") -> Transfer:
        """Begins a round with a prepared transfer. For several layers, prepare it as `layered`."""
        if not isinstance(transfer, Transfer):
            raise InvalidError(f"expected a Transfer, not {type(transfer).__name__}")
        if transfer._layers % self.layers:
            raise InvalidError(
                f"the cue has {self.layers} layers, and the transfer {transfer._layers}: prepare "
                "it with layered=True, from views whose first axis has a multiple of that"
            )
        if post.get("after") is None:
            post["after"] = False  # release() orders it
        return transfer.post(**post, _round=(self._handle, _arguments.cuda_stream(stream)))

    def expect(self, stream: Any, counter: View, base: int = 0, peer: Peer | None = None) -> None:
        """Begins a round in which a peer writes to this agent, and signals each layer.

        n layers have arrived when `counter` is at least `base` + n. The round fails as soon as
        `peer` is lost.
        """
        if peer is not None and not isinstance(peer, Peer):
            raise InvalidError(f"expected a Peer, not {type(peer).__name__}")
        agent, cue = self._agent, self._handle
        address, base = agent._counter(counter, base)
        is_short = agent._is_short(counter, base + self.layers)

        def is_waiting() -> bool:
            with contextlib.suppress(Error):
                return is_short() and not binding.cue_wait(cue, 0)
            return False

        def begin() -> Callable[[], bool]:
            sender = peer._handle if peer else 0
            binding.cue_expect(cue, _arguments.cuda_stream(stream), sender, address, base)
            return is_waiting

        agent._order.block(agent, stream, begin)

    # Steps. These can.

    def _step(self, stream: Any, layers: int | None, hold: bool) -> None:
        count = self.layers if layers is None else _arguments.unsigned(layers, "layers", 32)
        binding.cue_step(self._handle, _arguments.cuda_stream(stream), count, hold)

    def release(self, stream: Any, layers: int | None = None) -> None:
        """Lets the first `layers`, or all, move once the stream has done its earlier work."""
        self._step(stream, layers, False)

    def hold(self, stream: Any, layers: int | None = None) -> None:
        """Makes later work on the stream wait until the first `layers`, or all, have arrived.

        The stream also goes on if the round fails. The cue's status tensor then holds that Error's
        `status`, and otherwise 0.
        """
        self._step(stream, layers, True)

    def wait(self, timeout: Seconds = None) -> None:
        """Waits until all rounds have ended. Raises if the last one failed."""
        if not Deadline(timeout).wait(functools.partial(binding.cue_wait, self._handle)):
            raise TimeoutError(f"a round of the cue has not ended within {timeout} s")

    def cancel(self, timeout: Seconds = None) -> None:
        """Fails the rounds that have not ended, and so lets their streams go on."""
        with Stopping(self._agent):
            Deadline(timeout).insist(binding.cue_cancel, self._handles[0])
