#!/usr/bin/env python3
"""Races Haulway, plain sockets, NIXL and Mooncake over slow and long links, and checks every byte.

Run it as root, with a Python that has NumPy and the peers' wheels. A link is `unshaped`, or any of
a rate, a round trip and a limit for each flow, such as 4gbit,50ms or 2gbit,flow=500mbit. Each
figure comes from new processes, and is the median of their transfers after the first. The results
are merged into the output file, and their table is printed. plot_links.py draws them.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import network
import shaping
from contenders import Setup, Workers
from race import shape_flag
from results import Output
from settings import Setting, link_settings
from shaping import Link
from work import CASES, LINK_CONTENDERS, CannotRun, Record

KEY = "link", "content", "op", "contender", "setting"
LINKS = "4gbit,1ms 4gbit,10ms 4gbit,50ms 4gbit,100ms 4gbit,flow=1gbit"


def link_flag(text: str) -> Link:
    try:
        return Link.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def content_flag(text: str) -> str:
    if text != "random" and not (Path(text).is_file() and Path(text).stat().st_size >= 8):
        raise argparse.ArgumentTypeError(f"'{text}' is neither 'random' nor a file with data")
    return text


def option_flag(text: str) -> Setting:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE, such as encryption=off")
    return replace(
        link_settings("haulway")[0], name=text, environment={f"HAULWAY_{name.upper()}": value}
    )


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=Path, help="the JSON file of results")
    add("--build", type=Path, default=Path("."), help="where Haulway was built (here)")
    add("--link", nargs="+", type=link_flag, default=[Link.parse(x) for x in LINKS.split()])
    add("--content", nargs="+", type=content_flag, default=["random"], help="see model_bytes.py")
    add("--contender", nargs="+", choices=LINK_CONTENDERS, default=list(LINK_CONTENDERS))
    add("--option", nargs="+", type=option_flag, default=[], help="also run Haulway with each")
    add("--setting", nargs="+", help="run only the settings with these names")
    add("--op", nargs="+", choices=["write", "read"], default=["write", "read"])
    add("--shape", type=shape_flag, default="256x1048576", metavar="[LAYERSx]BLOCKSxBYTES")
    add("--search", action="store_true", help="also try the settings that have never won")
    add("--transfers", type=int, choices=range(2, 1000), default=4, metavar="N", help="(4)")
    add("--patience", type=float, default=60, help="seconds until a cell is given up (60)")
    return parser.parse_args()


def chosen_settings(flags: argparse.Namespace) -> Iterator[tuple[str, Setting]]:
    for contender in flags.contender:
        for setting in link_settings(contender):
            wanted = flags.search or not setting.search_only
            if setting.name in flags.setting if flags.setting else wanted:
                yield contender, setting
    yield from (("haulway", setting) for setting in flags.option)


def run_link(link: Link, flags: argparse.Namespace) -> Iterator[Record]:
    build, shape = flags.build.resolve(), flags.shape
    with shaping.hosts(link, build) as ends:
        setup = Setup(
            CASES["tcp"], *ends, build, 2 * shape.total, 0, flags.transfers, flags.patience
        )
        cells = product(flags.content, flags.op, chosen_settings(flags))
        for content, op, (contender, setting) in cells:
            label = link.name, Path(content).stem, op, contender, setting.name
            try:
                with Workers(replace(setup, content=content), setting) as workers:
                    result = workers.transfers(op, shape)
                times = result.pop("seconds")
                result["each_gbps"] = [round(shape.total / time / 1e9, 4) for time in times]
                result["gbps"] = round(statistics.median(result["each_gbps"][1:]), 4)
            except CannotRun as error:
                result = {"cannot_run": str(error)}
            yield dict(zip(KEY, label, strict=True)) | {"shape": str(shape)} | result


def best(results: list[Record], **cell: str) -> float | None:
    """The highest rate in that cell among the settings that delivered every byte."""
    rates = [r["gbps"] for r in results if cell.items() <= r.items() and r.get("bad_bytes") == 0]
    return max(rates, default=None)


def print_table(results: list[Record]) -> None:
    """GB/s, and in brackets the ratio to plain sockets."""
    columns: dict[str, dict[str, str]] = {}
    for contender, title in LINK_CONTENDERS.items():
        for result in (r for r in results if r["contender"] == contender):
            if contender == "haulway":
                name = f"{title}, {result['setting']}".removesuffix(", default")
                columns[name] = {"contender": contender, "setting": result["setting"]}
            else:
                columns[title] = {"contender": contender}
    print("", "link", "content", "op", *columns, "", sep=" | ")
    print("", *["---"] * (3 + len(columns)), "", sep=" | ")
    for link, content, op in dict.fromkeys((r["link"], r["content"], r["op"]) for r in results):
        row = {"link": link, "content": content, "op": op}
        sockets = best(results, **row, contender="sockets")
        cells = []
        for column in columns.values():
            rate = best(results, **row, **column)
            ratio = f" ({rate / sockets:.2f})" if rate and sockets else ""
            cells.append(f"{rate:.3g}{ratio}" if rate else "-")
        print("", link, content, op, *cells, "", sep=" | ")


def main() -> None:
    flags = parse_flags()
    network.clean_up_on_sigterm()
    output = Output(flags.output, KEY)
    bad_bytes = 0
    for link in flags.link:
        try:
            for result in run_link(link, flags):
                output.add(result)
                bad_bytes += result.get("bad_bytes", 0)
                key = (result[part] for part in KEY)
                print(*key, "->", result.get("cannot_run") or result["each_gbps"], flush=True)
        except CannotRun as error:
            sys.exit(f"cannot set up the link {link.name}: {error}")
    print_table(output.records)
    if bad_bytes:
        sys.exit(f"{bad_bytes} bytes arrived wrong")


if __name__ == "__main__":
    main()
