#!/usr/bin/env python3
"""Prints the results of race.py and vllm_race.py as Markdown."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import vllm_cases
from results import Results, load, load_vllm, size_text
from vllm_figures import FIGURES
from work import CONTENDERS, SMALL, Record, Shape

OPS = "write", "read"
VLLM_FACTS = (
    "the caches that were timed",
    "first tokens equal to one server's",
    "the others' tokens that were timed",
    "the path, and the bytes on loopback",
)


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def figure(results: Results, op: str, shape: Shape, contender: str) -> str:
    if best := results.best(op, shape, contender):
        return f"{number(best['round_us'])} us" if shape == SMALL else number(best["gbps"])
    tried = results.tried(op, shape, contender)
    if any(record.get("bad_bytes") for record in tried):
        return "wrong bytes"
    return "cannot run" if tried else "-"


def ratio(ours: Record | None, theirs: Record | None) -> str:
    return number(theirs["round_us"] / ours["round_us"]) if ours and theirs else "-"


def limit(ours: Record | None, shape: Shape) -> list[str]:
    if not ours or not ours["limit_gbps"] or shape == SMALL:
        return ["-", "-"]
    return [number(ours["limit_gbps"]), f"{ours['gbps'] / ours['limit_gbps']:.0%}"]


def request_figure(results: Results, op: str, shape: Shape, contender: str) -> str:
    best = results.best(op, shape, contender, time="request_us")
    if not best:
        return (
            figure(results, op, shape, contender) if not results.best(op, shape, contender) else "-"
        )
    if shape == SMALL:
        return f"{number(best['request_us'])} us"
    speed = number(shape.total / best["request_us"] / 1e3)
    share = 100 * best.get("copy_us", 0) / best["request_us"]
    return (
        f"{speed}, {share:.2g}%" if 0 < share < 99 else f"{speed}, {share:.0f}%" if share else speed
    )


def requests(results: Results) -> Iterator[str]:
    if contenders := results.contenders("request_us"):
        rows = [
            [op, str(shape), *(request_figure(results, op, shape, c) for c in contenders)]
            for op in OPS
            for shape in results.shapes(op)
        ]
        yield "One request: GB/s, and the share of one contiguous copy."
        yield table(["op", "shape", *(CONTENDERS[c] for c in contenders)], rows)


def reposts(results: Results) -> Iterator[str]:
    contenders = results.contenders("round_us")
    heading = [
        "op",
        "shape",
        "baseline",
        "Haulway / baseline",
        *(CONTENDERS[c] for c in contenders),
    ]
    rows = [
        [op, str(shape), *limit(results.best(op, shape, "haulway"), shape)]
        + [figure(results, op, shape, contender) for contender in contenders]
        for op in OPS
        for shape in results.shapes(op)
    ]
    yield "A repost: GB/s."
    yield table(heading, rows)


def backend_ratios(results: Results) -> Iterator[str]:
    """The backend HAULWAY's speed divided by UCX's, at UCX's best setting and at each one."""
    ucx = [r for r in results.records if r["contender"] == "nixl-ucx" and "gbps" in r]
    if not ucx:
        return
    shapes = [shape for shape in results.shapes(ucx[0]["op"]) if shape != SMALL]

    def cell(shape: Shape, setting: str) -> str:
        return " / ".join(
            ratio(
                results.best(op, shape, "nixl-haulway"),
                results.best(op, shape, "nixl-ucx", setting),
            )
            for op in OPS
        )

    names = ["", *dict.fromkeys(record["setting"] for record in ucx)]
    rows = ([name or "best of each cell", *(cell(s, name) for s in shapes)] for name in names)
    yield "A repost through NIXL: the speed with HAULWAY divided by that with UCX, write / read."
    yield table(["UCX's setting", *map(str, shapes)], rows)


def notes(results: Results) -> str:
    lines = []
    for record in results.records:
        name = CONTENDERS[record["contender"]]
        if "cannot_run" in record:
            lines.append(f"- {name} cannot run: {record['cannot_run']}.")
        elif record["bad_bytes"]:
            lines.append(f"- {name} delivered wrong bytes with the setting {record['setting']}.")
    if paths := sorted({record["path"] for record in results.records if "path" in record}):
        lines.append(f"- Haulway's paths: {', '.join(paths)}.")
    if limits := sorted({record["limit"] for record in results.records if record.get("limit")}):
        lines.append(f"- The baseline: {', '.join(limits)}.")
    return "\n".join(dict.fromkeys(lines))


def introduction(title: str, machine: Record) -> Iterator[str]:
    parts = [f"{machine['cores']} cores of {machine['cpu']}", *machine["gpus"]]
    parts += [f"{name} {version}" for name, version in sorted(machine["wheels"].items())]
    yield f"### {title}"
    yield f"{'; '.join(parts)}."


def section(results: Results) -> Iterator[str]:
    yield from introduction(results.case.title, results.machine)
    yield from requests(results)
    yield from reposts(results)
    yield from backend_ratios(results)
    yield notes(results)


def percentiles(record: Record, figure: str) -> str:
    """A p99 needs a hundred samples, and a pair that failed a check has no figures."""
    if record["faults"] or not (samples := record.get(f"{figure}_samples")):
        return "-"
    percents = (50, 99) if samples >= 100 else (50,)
    return " / ".join(number(record[f"{figure}_p{percent}_ms"]) for percent in percents)


def vllm_facts(record: Record) -> list[str]:
    if "first_token_samples" not in record:
        return ["-"] * len(VLLM_FACTS)
    return [
        f"{record['first_token_samples']} of {size_text(record['bytes'])}, {record['rate']:.0f}/s",
        str(record["equal_tokens"]),
        str(record["between_tokens_samples"]),
        f"{record['path']}, {record['loopback_share']:.0%}",
    ]


def vllm_section(case: vllm_cases.Case, machine: Record, records: list[Record]) -> Iterator[str]:
    columns = {f"{vllm_cases.CONTENDERS[r['contender']]}: {r['setting']}": r for r in records}
    rows = [[title, *(percentiles(r, key) for r in records)] for key, title in FIGURES.items()]
    rows += map(list, zip(VLLM_FACTS, *map(vllm_facts, records), strict=True))
    yield from introduction(case.title, machine)
    yield table(["ms, p50 / p99", *columns], rows)
    yield "\n".join(f"- {n} failed: {f}." for n, r in columns.items() for f in r["faults"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    paths = parser.parse_args().results
    sections = [*map(section, load(paths)), *(vllm_section(*case) for case in load_vllm(paths))]
    print("\n\n".join(part for parts in sections for part in parts if part))


if __name__ == "__main__":
    main()
