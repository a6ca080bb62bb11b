#!/usr/bin/env python3
"""Runs the same transfers through Haulway, NIXL, Mooncake and PyTorch, and checks every byte.

Run it as root, with a Python that has NumPy and the peers' wheels, and CuPy for the GPU cases.
The results are merged into the output file, so a long race can be run in slices. table.py and
plot.py present them.
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import network
from contenders import Bench, Setup, Workers
from results import Output
from settings import settings
from work import CASES, CONTENDERS, CannotRun, Case, Record, Shape

KEY = "case", "op", "shape", "contender", "setting"


def shape_flag(text: str) -> Shape:
    try:
        return Shape.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=Path, help="the JSON file of results")
    add("--build", type=Path, default=Path("."), help="where Haulway was built (here)")
    add("--case", nargs="+", choices=CASES, default=["host", "shared", "tcp"])
    add("--contender", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--op", nargs="+", choices=["write", "read"], default=["write", "read"])
    add("--shape", nargs="+", type=shape_flag, metavar="[LAYERSx]BLOCKSxBYTES")
    add("--search", action="store_true", help="also try the settings that have never won")
    add("--seconds", type=float, default=0.4, help="measuring time for each figure (0.4)")
    add("--rounds", type=int, default=3, help="the fewest rounds for a peer's figure (3)")
    add("--patience", type=float, default=120, help="seconds until a cell is given up (120)")
    add("--congestion", default="", metavar="NAME", help="TCP's congestion control, such as cubic")
    add("--no-namespaces", action="store_true", help="run what can stay on loopback, without root")
    return parser.parse_args()


def run_contender(
    setup: Setup, contender: str, cells: list[tuple[str, Shape]], flags: argparse.Namespace
) -> Iterator[Record]:
    for setting in settings(contender, setup.case, not flags.no_namespaces):
        if setting.search_only and not flags.search:
            continue
        with (Bench if contender == "haulway" else Workers)(setup, setting) as runner:
            for op, shape in cells:
                try:
                    result = runner.measure(op, shape)
                except CannotRun as error:
                    runner.close()
                    result = {"cannot_run": str(error)}
                yield {"op": op, "shape": str(shape), "setting": setting.name} | result


def refusals(cells: list[tuple[str, Shape]], error: CannotRun) -> Iterator[Record]:
    for op, shape in cells:
        yield {"op": op, "shape": str(shape), "setting": "", "cannot_run": str(error)}


def run_case(case: Case, flags: argparse.Namespace) -> Iterator[Record]:
    shapes = flags.shape or case.default_shapes()
    cells = list(product(flags.op, shapes))
    size = 2 * max(shape.total for shape in shapes)
    with network.hosts(case.network, not flags.no_namespaces, flags.congestion) as ends:
        limits = flags.seconds, flags.rounds, flags.patience
        setup = Setup(case, *ends, flags.build.resolve(), size, *limits)
        for contender in flags.contender:
            label = {"case": case.name, "contender": contender}
            try:
                yield from (label | r for r in run_contender(setup, contender, cells, flags))
            except CannotRun as error:
                yield from (label | r for r in refusals(cells, error))


def show(result: Record) -> None:
    outcome = result.get("cannot_run") or (
        f"a request {result.get('request_us', '-')} us, a copy {result.get('copy_us', '-')} us, "
        f"a repost {result['round_us']} us, {result['bad_bytes']} bad bytes"
    )
    print(*(result[part] for part in KEY), "->", outcome, flush=True)


def main() -> None:
    flags = parse_flags()
    network.clean_up_on_sigterm()
    output = Output(flags.output, KEY)
    bad_bytes = 0
    for name in flags.case:
        try:
            for result in run_case(CASES[name], flags):
                show(output.add(result))
                bad_bytes += result.get("bad_bytes", 0)
        except CannotRun as error:
            sys.exit(f"cannot set up the case {name}: {error}")
    if bad_bytes:
        sys.exit(f"{bad_bytes} bytes arrived wrong")


if __name__ == "__main__":
    main()
