#!/usr/bin/env python3
"""Races HaulwayConnector and NixlConnector between real vLLM servers, on one host and over TCP.

Run it with a Python that has vLLM and NIXL. Each contender and setting gets a prefill and a decode
server. All start at once on the first GPU, where each takes up to 7 GB, and then the pairs take
turns. With a vLLM for CPUs the model is tiny. The results are merged into the output file after
each turn, and table.py presents them.
"""

import argparse
import contextlib
import gc
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from results import Output
from table import percentiles
from vllm_cases import CASES, CONTENDERS, settings
from vllm_figures import FIGURES
from vllm_pair import Pair, prepare

KEY = "case", "contender", "setting"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=Path, help="the JSON file of results")
    add("--build", type=Path, default=Path("."), help="where Haulway was built (here)")
    add("--case", nargs="+", choices=CASES, default=list(CASES))
    add("--contender", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--search", action="store_true", help="also try the settings that have never won")
    add("--turns", type=int, default=5, help="how many of 4 seconds each pair takes (5)")
    add("--logs", type=Path, metavar="FOLDER", help="keep the servers' logs there")
    return parser.parse_args()


def chosen_pairs(flags: argparse.Namespace) -> list[Pair]:
    return [
        Pair(CASES[name], contender, setting)
        for name in flags.case
        for contender in flags.contender
        for setting in settings(contender, CASES[name])
        if flags.search or not setting.search_only
    ]


def warm_up(pair: Pair) -> None:
    with pair.awake():
        pair.warm_up()
    print(pair.name, "->", "; ".join(pair.faults) or "ready", flush=True)


def take_turns(pairs: list[Pair], flags: argparse.Namespace) -> None:
    output = Output(flags.output, KEY)
    for turn in range(flags.turns):
        for pair in pairs:
            gc.collect()
            if pair.servers:
                with pair.awake():
                    pair.take_turn(seed=turn)
            result = output.add(pair.result())
            figures = (f"{figure} {percentiles(result, figure)}" for figure in FIGURES)
            print(pair.name, "->", ", ".join(result["faults"] or figures), flush=True)


def main() -> None:
    flags = parse_flags()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # which stops the servers
    gc.disable()  # a collection during a turn would count as time between tokens
    pairs = chosen_pairs(flags)
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (logs := flags.logs or folder).mkdir(parents=True, exist_ok=True)
        prepare(folder, flags.build.resolve())
        threads = cleanup.enter_context(ThreadPoolExecutor(len(pairs)))
        for pair in pairs:
            cleanup.callback(pair.stop)
            pair.start(folder, logs)
        print(f"starting {2 * len(pairs)} servers, with their logs in {logs}", flush=True)
        list(threads.map(warm_up, pairs))
        take_turns(pairs, flags)
    if failed := [pair.name for pair in pairs if pair.faults]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
