"""The agent of one vLLM worker. It posts each transfer under a lease of the peer's.

A server opens a lease for the blocks that it lets another read or write, and revokes it before vLLM
reuses them. A transfer that comes late then fails, and touches no other prompt's cache. A lease's
id is that of the request which owns the blocks.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from .. import nixl
from ..errors import BusyError
from ..lease import Lease
from . import samples


class LeasingAgent(nixl.nixl_agent):
    def __init__(self, name: str, config: nixl.nixl_agent_config | None = None) -> None:
        super().__init__(name, config)
        self._leases: dict[str, Lease] = {}
        self._posting = threading.local()

    def open_lease(self, request: str) -> None:
        """It never expires by itself: vLLM keeps the deadline."""
        if request not in self._leases:
            self._leases[request] = self.haulway.lease(None, request)

    def end_lease(self, request: str) -> bool:
        """Returns False while a peer may still be copying under it. Never waits."""
        with contextlib.suppress(BusyError):
            if lease := self._leases.get(request):
                lease.revoke(0)
                del self._leases[request]
        return request not in self._leases

    def end_all_leases(self) -> None:
        while self._leases:
            self._leases.popitem()[1].revoke()

    @contextlib.contextmanager
    def under_lease(self, remote_request: str) -> Iterator[None]:
        """Puts the transfers that this thread makes meanwhile under that request's lease."""
        self._posting.lease = remote_request
        try:
            yield
        finally:
            self._posting.lease = None

    def make_prepped_xfer(self, *arguments: Any, **keywords: Any) -> nixl.nixl_xfer_handle:
        if not (lease := getattr(self._posting, "lease", None)):
            raise nixl.nixlNotAllowedError("vLLM made a transfer for which Haulway knows no lease")
        handle = super().make_prepped_xfer(*arguments, **keywords)
        handle.lease = lease
        return handle

    def get_new_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        return {
            sender: [samples.resolve_notification(message) for message in messages]
            for sender, messages in super().get_new_notifs(backends).items()
        }
