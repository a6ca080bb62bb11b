"""Lets the samples of a request with n > 1 read one prompt's blocks.

vLLM makes a request of each sample, perhaps in different engines. Each tells the prefill server
"REQUEST:RANKS" after its read, and that server frees the blocks once it has heard RANKS of those.
Here each sample knows the remote request by an alias, "REQUEST#3of8". The prefill server takes that
as "REQUEST", and waits for eight times as many. Each sample also keeps up its own heartbeat.
"""

import copy
import functools
import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.parallel_sampling import ParentRequest
    from vllm.v1.request import Request

_COUNT = "haulway_samples"  # a key of kv_transfer_params
_ALIAS = r"#\d+of(\d+)"
_READ = re.compile(f"{_ALIAS}:(\\d+)$".encode())
_HEARTBEAT = re.compile(f"{_ALIAS}(?=,|$)".encode())


class Sample(NamedTuple):
    parent: str
    number: int
    siblings: int  # itself included

    def alias(self, remote_request: str) -> str:
        return f"{remote_request}#{self.number}of{self.siblings}"


def sample_of(request: "Request") -> Sample | None:
    """vLLM names a sample "NUMBER_PARENT"."""
    count = (request.kv_transfer_params or {}).get(_COUNT)
    number, _, parent = request.request_id.partition("_")
    if isinstance(count, int) and number.isdecimal() and int(number) < count:
        return Sample(parent, int(number), count)
    return None


def resolve(remote_request: str) -> str:
    return re.sub(f"{_ALIAS}$", "", remote_request)


def resolve_notification(message: bytes) -> bytes:
    if message.startswith(b"HB:"):
        return _HEARTBEAT.sub(b"", message)
    return _READ.sub(lambda found: b":%d" % (int(found[1]) * int(found[2])), message)


def count_in(parent: "type[ParentRequest]") -> None:
    """Makes vLLM's front end tell each sample how many there are. It has no hook for that."""
    create = parent.__init__

    @functools.wraps(create)
    def create_and_count(self: "ParentRequest", request: "EngineCoreRequest") -> None:
        create(self, request)
        extra = self.sampling_params.extra_args or {}
        if params := extra.get("kv_transfer_params"):
            self.sampling_params = copy.copy(self.sampling_params)
            counted = params | {_COUNT: self.sampling_params.n}
            self.sampling_params.extra_args = extra | {"kv_transfer_params": counted}

    parent.__init__ = create_and_count
