"""Writes and reads the files of results."""

import importlib.metadata
import json
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import vllm_cases
from work import CASES, CONTENDERS, Case, Record, Shape


def describe_machine() -> Record:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cards = "".join(f.read_text() for f in Path("/proc/driver/nvidia/gpus").glob("*/information"))
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "gpus": re.findall(r"Model:\s*(.*)", cards),
        "linux": platform.release().partition("-")[0],
        "wheels": {
            wheel.name: wheel.version
            for wheel in importlib.metadata.distributions()
            if re.match("nixl.cu|mooncake|vllm", wheel.name)
        },
    }


class Output:
    """A file of results that a run adds to. A result replaces the one that has the same `key`."""

    def __init__(self, path: Path, key: tuple[str, ...]) -> None:
        self.path, self.key, self.machine = path, key, describe_machine()
        earlier = json.loads(path.read_text())["results"] if path.exists() else []
        self._by_key = {self._key_of(record): record for record in earlier}

    def _key_of(self, record: Record) -> tuple[str, ...]:
        return tuple(record[part] for part in self.key)

    @property
    def records(self) -> list[Record]:
        return list(self._by_key.values())

    def add(self, record: Record) -> Record:
        """Saves the record with its figures rounded, and returns it so. Each takes one line, so
        that a new run makes a readable difference."""
        record = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in record.items()}
        self._by_key[self._key_of(record)] = record
        lines = ",\n".join(map(json.dumps, self.records))
        machine = json.dumps(self.machine)
        self.path.write_text(f'{{"machine": {machine},\n"results": [\n{lines}\n]}}\n')
        return record


@dataclass
class Results:
    """The results of one case."""

    case: Case
    machine: Record
    records: list[Record]

    def shapes(self, op: str) -> list[Shape]:
        shapes = {Shape.parse(record["shape"]) for record in self.records if record["op"] == op}
        return sorted(shapes, key=lambda shape: (shape.size, shape.blocks))

    def contenders(self, figure: str) -> list[str]:
        """Returns the contenders that have this figure somewhere."""
        found = {record["contender"] for record in self.records if figure in record}
        return [contender for contender in CONTENDERS if contender in found]

    def tried(self, op: str, shape: Shape, contender: str) -> list[Record]:
        cell = op, str(shape), contender
        return [r for r in self.records if (r["op"], r["shape"], r["contender"]) == cell]

    def best(
        self, op: str, shape: Shape, contender: str, setting: str = "", time: str = "round_us"
    ) -> Record | None:
        """The setting with the least `time` that delivered every byte."""
        right = [
            record
            for record in self.tried(op, shape, contender)
            if record.get("bad_bytes") == 0
            and setting in ("", record["setting"])
            and time in record
        ]
        return min(right, key=lambda record: record[time], default=None)


def load(paths: list[Path]) -> list[Results]:
    found = []
    for path in paths:
        data = json.loads(path.read_text())
        for name, case in CASES.items():
            if records := [record for record in data["results"] if record["case"] == name]:
                found.append(Results(case, data["machine"], records))
    return found


def load_vllm(paths: list[Path]) -> Iterator[tuple[vllm_cases.Case, Record, list[Record]]]:
    """Each case of vllm_race.py, with its machine and its results."""
    for data in (json.loads(path.read_text()) for path in paths):
        for name, case in vllm_cases.CASES.items():
            if records := [record for record in data["results"] if record["case"] == name]:
                yield case, data["machine"], records


def size_text(size: float) -> str:
    for unit, name in (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size:g} B"
