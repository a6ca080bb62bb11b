"""Decides which requests of an engine get the blocks that another server holds for a prompt.

That server frees them after one request's transfer, or those of its samples. A request that brings
the same kv_transfer_params again, such as a retry or a batch's second prompt, would ask for blocks
that are gone or not its own. It computes its prompt here instead, from the prefix cache if it can.
"""

import re
import weakref
from collections import OrderedDict
from typing import Any

from vllm.v1.request import Request, RequestStatus

from .releases import SINCE_36
from .samples import Sample, sample_of

_REMEMBERED = 1 << 16  # a repeat of an older claim is stopped by its lease


def _without(params: dict[str, Any], *prefixes: str) -> dict[str, Any]:
    """The rest may be meant for another child of a MultiConnector."""
    return {key: value for key, value in params.items() if not key.startswith(prefixes)}


class Claims:
    def __init__(self, pushes: bool, both_ways: bool, caches_prefixes: bool) -> None:
        self._pushes = pushes
        self._both_ways = both_ways
        self._caches_prefixes = caches_prefixes
        self._owners: OrderedDict[str, str] = OrderedDict()
        self._first_samples = weakref.WeakValueDictionary[str, Request]()  # by their parents

    def admit(self, request: Request) -> None:
        """Rewrites a new request's kv_transfer_params to the transfer that it is to have."""
        if not (params := request.kv_transfer_params):
            return
        sample = sample_of(request)
        if sample and sample.number == 0 and self._caches_prefixes:
            self._first_samples[sample.parent] = request
        choose = self._for_push if self._pushes else self._for_pull
        request.kv_transfer_params = choose(request.request_id, params, sample)

    def should_wait(self, request: Request) -> bool:
        """Whether the first sample is receiving blocks that this one will find in the cache."""
        first = self._first_samples.get(request.request_id.partition("_")[2])
        return first is not None and first.status == RequestStatus.WAITING_FOR_REMOTE_KVS

    def _claim(self, engine: object, transfer: object, request: str, sample: Sample | None) -> bool:
        key = f"{engine} {transfer}"
        if key in self._owners:
            return sample is not None and self._owners[key] == sample.parent
        self._owners[key] = sample.parent if sample else request
        if len(self._owners) > _REMEMBERED:
            self._owners.popitem(last=False)
        return True

    def _for_pull(
        self, request: str, params: dict[str, Any], sample: Sample | None
    ) -> dict[str, Any] | None:
        if not (remote := params.get("remote_request_id")):
            return params
        if self._claim(params.get("remote_engine_id"), remote, request, sample):
            return params | {"remote_request_id": sample.alias(remote)} if sample else params
        if params.get("do_remote_decode"):  # it read an earlier turn's, and has its own to offer
            return _without(params, "remote_")
        # With any other parameters left, such a decoder would hold the blocks and never free them.
        return None if self._both_ways else _without(params, "remote_", "do_remote_")

    def _for_push(
        self, request: str, params: dict[str, Any], sample: Sample | None
    ) -> dict[str, Any]:
        """A prompt is pushed once, so only its first sample takes part, on either server."""
        if sample and sample.number:
            return _without(params, "remote_", "do_remote_")
        if not params.get("do_remote_prefill"):
            return params
        # Before 0.36, the two servers' requests pair by their ids without vLLM's random end.
        name = sample.parent if sample else request
        transfer = params.get("transfer_id") if SINCE_36 else re.sub("-[0-9a-f]{8}$", "", name)
        is_new = self._claim(params.get("remote_engine_id"), transfer, request, sample)
        return params if is_new or not transfer else _without(params, "remote_", "do_remote_")
