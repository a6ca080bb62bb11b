"""Reads what race.py wrote."""

import json
from dataclasses import dataclass
from pathlib import Path

from work import CASES, CONTENDERS, Case, Record, Shape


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


def size_text(size: float) -> str:
    for unit, name in (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size:g} B"
