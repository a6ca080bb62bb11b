#!/usr/bin/env python3
"""Draws the results of race.py: the speed of reposts against block size. It needs Matplotlib."""

import argparse
from pathlib import Path
from typing import Any

from matplotlib import pyplot

from results import Results, load, size_text
from work import CONTENDERS, SMALL

# Colours that stay apart for colour-blind readers, and a marker each for print.
STYLES = {
    "haulway": ("#0072b2", "o"),
    "nixl-haulway": ("#56b4e9", "s"),
    "nixl-ucx": ("#d55e00", "^"),
    "mooncake": ("#009e73", "D"),
}
TICKS = [256, 8 << 10, 1 << 20, 256 << 20]


def line(axes: Any, results: Results, op: str, contender: str, figure: str, **style: Any) -> None:
    points = [
        (shape.size, best[figure])
        for shape in results.shapes(op)
        if shape != SMALL and (best := results.best(op, shape, contender)) and best[figure]
    ]
    if points:
        axes.plot(*zip(*points, strict=True), markersize=4, **style)


def panel(axes: Any, results: Results, op: str) -> None:
    line(axes, results, op, "haulway", "limit_gbps", label="baseline", color="0.4", linestyle="--")
    for contender, (color, marker) in STYLES.items():
        label = CONTENDERS[contender]
        line(axes, results, op, contender, "gbps", label=label, color=color, marker=marker)
    axes.set(xscale="log", yscale="log")
    axes.set_title(f"{results.case.title}: {op}", fontsize=9)
    axes.set_xticks(TICKS, [size_text(size) for size in TICKS])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(color="0.9")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, required=True, help="such as race.svg")
    flags = parser.parse_args()
    # One shape makes no curve, nor do shapes that differ in more than their blocks.
    cases = [
        case
        for case in load(flags.results)
        if len({r["shape"] for r in case.records}) > 1 and case.case.name != "kv"
    ]
    if not cases:
        parser.error("no case has results for more than one shape")

    # Text as text and fixed ids keep the file small, and the same for the same results.
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 9})
    size = 9, 0.5 + 2.6 * len(cases)
    figure, grid = pyplot.subplots(
        len(cases), 2, figsize=size, sharey="row", squeeze=False, layout="constrained"
    )
    legend: dict[str, Any] = {}
    for row, results in zip(grid, cases, strict=True):
        row[0].set_ylabel("GB/s")
        for axes, op in zip(row, ("write", "read"), strict=True):
            panel(axes, results, op)
            legend |= {drawn.get_label(): drawn for drawn in axes.get_lines()}
    figure.supxlabel("block size", fontsize=9)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(flags.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
