"""Makes the figures of vllm_race.py out of what the worker, the client and the logs saw."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from work import Record

# A call of the connector: its begin and end, and the transfers that it started, that it reported
# as finished, and whose statistics it counted.
Call = tuple[float, float, Sequence[str], Sequence[str], Sequence[str]]

FIGURES = {
    "transfer_alone": "the transfer, on an idle decoder",
    "transfer": "the transfer, until the decoder sees its end",
    "held": "the worker is held",
    "first_token": "time to the first token",
    "between_tokens": "the others' time between tokens",
    "between_tokens_quiet": "the same without transfers",
}


def transfers(calls: Iterable[Call]) -> tuple[list[float], list[float]]:
    """For each transfer that ended: the time from the begin of its first call to the end of its
    last, and how long the worker spent in the connector for it. A call counts for the transfers
    that it starts or counts, or else for all that are under way, in equal parts."""
    begun: dict[str, float] = {}
    took: dict[str, float] = {}
    held: dict[str, float] = {}
    for begin, end, started, finished, counted in calls:
        begun |= dict.fromkeys(started, begin)
        owners = started or counted or list(begun)
        for name in owners:
            held[name] = held.get(name, 0) + (end - begin) / len(owners)
        took |= {name: end - begun.pop(name) for name in finished}
    return list(took.values()), [held[name] for name in took]


def path_in(log: str, op: str) -> str:
    """The path that Haulway logs, or else the protocol that UCX logs for the longest messages of a
    read or a write. UCX has a table for each pair of memory kinds, and the GPU's is the one."""
    if paths := re.findall(r'haulway: .*transfers to ".*" take ([^;\n]*)', log):
        return "; ".join(dict.fromkeys(paths))
    table = rf"-node cfg.*\n.*remote memory {op} (.*)(?s:.*?)\.\.inf \|(.*)\|"
    rows = sorted(re.findall(table, log), key=lambda row: row[0].count("cuda"))
    return " ".join(rows[-1][1].replace("|", "over").split()) if rows else "no path that it logged"


def percentile(values: Sequence[float], percent: int) -> float:
    """The least of the values that so many percent of them do not exceed."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def summary(seconds: Mapping[str, Sequence[float]]) -> Record:
    record: Record = {}
    for figure in FIGURES:
        if values := seconds.get(figure):
            record[f"{figure}_samples"] = len(values)
            for percent in 50, 90, 99, 100:
                record[f"{figure}_p{percent}_ms"] = 1e3 * percentile(values, percent)
    return record
