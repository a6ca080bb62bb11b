#!/usr/bin/env python3
"""Draws the results of links.py: a group of bars for each link. It needs Matplotlib."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

from links import best
from plot import STYLES
from work import LINK_CONTENDERS

WIDTH = 0.21


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--output", type=Path, required=True, help="such as links.svg")
    parser.add_argument("--op", nargs="+", choices=["write", "read"], default=["read"])
    flags = parser.parse_args()
    results = json.loads(flags.results.read_text())["results"]
    results = [r for r in results if r["contender"] != "haulway" or r["setting"] == "default"]
    ops = flags.op
    groups = list(dict.fromkeys((result["link"], result["content"]) for result in results))
    names = [f"{link.replace(',', chr(10))}\n{content}" for link, content in groups]

    # Text as text and fixed ids keep the file small, and the same for the same results.
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "links", "font.size": 9})
    size = 9, 0.8 + 2.4 * len(ops)
    figure, grid = pyplot.subplots(
        len(ops), figsize=size, sharex=True, squeeze=False, layout="constrained"
    )
    for (axes,), op in zip(grid, ops, strict=True):
        for place, (contender, title) in enumerate(LINK_CONTENDERS.items()):
            rates = [
                best(results, link=link, content=content, op=op, contender=contender)
                for link, content in groups
            ]
            places = [group + (place - 1.5) * WIDTH for group in range(len(groups))]
            color = STYLES[contender][0] if contender in STYLES else "0.6"
            bars = axes.bar(places, [8 * (r or 0) for r in rates], WIDTH, color=color, label=title)
            axes.bar_label(bars, [f"{8 * r:.2g}" if r else "-" for r in rates], fontsize=6)
        axes.set_xticks(range(len(groups)), names)
        axes.set_ylabel(f"{op}, Gb/s")
        axes.margins(y=0.1)
    legend = grid[0][0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(flags.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
