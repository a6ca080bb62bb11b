# mypy: allow-subclassing-any
"""Carries the counters of each worker's agent to the server's /metrics, with vLLM's statistics."""

import functools
from typing import Any

from typing_extensions import override
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.stats import (
    NixlKVConnectorStats,
    NixlPromMetrics,
)

from ..agent import Agent
from ..diagnostics import metrics_of

_KEY = "haulway"
_LATENCY_BUCKETS = tuple(2**power / 1e6 for power in range(6, 25))  # 64 us to 17 s


class Stats(NixlKVConnectorStats):
    """Beside vLLM's own lists it has one of (counter, engine, rail, increase)."""

    @override
    def reset(self) -> None:
        super().reset()
        self.data[_KEY] = []


class Increases:
    """What one agent's counters have gained. Peers are left out: vLLM names them at random."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._reported: dict[tuple[str, str, str], int] = {}

    def add_to(self, data: dict[str, Any]) -> None:
        """This holds the worker after each transfer, so it asks for no more than it reports."""
        for metric in metrics_of(self.agent._handle, only_totals=True):
            key = metric.name, metric.engine, metric.rail
            if (increase := metric.value - self._reported.get(key, 0)) > 0:
                data[_KEY].append((*key, increase))
                self._reported[key] = metric.value


@functools.cache
def _family(kind: Any, name: str, meaning: str, labels: tuple[str, ...], **options: Any) -> Any:
    """Once in a process: when vLLM makes its metrics anew, it unregisters only its own."""
    return kind(name=name, documentation=meaning, labelnames=list(labels), **options)


class PromMetrics(NixlPromMetrics):
    """vLLM has a label `engine` of its own, so Haulway's engine is the label `transport`."""

    @override
    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        super().observe(transfer_stats_data, engine_idx)
        counter_class: Any = self._counter_cls
        histogram_class: Any = self._histogram_cls
        names, values = tuple(self._labelnames), self.per_engine_labelvalues[engine_idx]
        for counter, engine, rail, increase in transfer_stats_data[_KEY]:
            level = "rail" if rail else "engine"
            labels = {"transport": engine, "rail": rail} if rail else {"transport": engine}
            family = _family(
                counter_class,
                f"haulway_{level}_{counter}",
                f"Haulway's counter {counter} for each {level}.",
                (*names, *labels),
            )
            family.labels(*values, *labels.values()).inc(increase)
        latency = _family(
            histogram_class,
            "haulway_latency_seconds",
            "The time from a transfer's post to its end.",
            names,
            buckets=_LATENCY_BUCKETS,
        )
        for seconds in transfer_stats_data["transfer_duration"]:
            latency.labels(*values).observe(seconds)
