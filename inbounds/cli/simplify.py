"""`inbounds simplify`: print a map in its simplest form."""

from __future__ import annotations

import argparse

from inbounds.cli.streams import print_json, read_argument
from inbounds.indexing.map import IndexingMap
from inbounds.indexing.map_text import conditions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", metavar="MAP", help="the map's text, or - for standard input")
    parser.add_argument(
        "--drop-unused", action="store_true", help="remove unused range and runtime variables"
    )
    parser.add_argument("--rescale", action="store_true", help="make strided range variables dense")
    parser.add_argument("--rules", action="store_true", help="also list the rules that were applied")


def run(options: argparse.Namespace) -> int:
    given = IndexingMap.parse(read_argument(options.map, "<map>"))
    simplified, rules = given.simplify_with_rules(drop_unused=options.drop_unused, rescale=options.rescale)
    if options.json:
        print_json({**_described(simplified), "rules": rules})
    else:
        print(simplified)
        if options.rules:
            print("rules:", ", ".join(rules) or "none")
    return 0


def _described(m: IndexingMap) -> dict[str, object]:
    is_empty = m.domain.known_empty
    lines = [] if is_empty else conditions(m)
    return {
        "map": str(m),
        "known_empty": is_empty,
        "dimensions": m.dimensions,
        "range_variables": m.range_variables,
        "runtime_variables": m.runtime_variables,
        "sizes": m.sizes,
        "results": [str(result) for result in m.results],
        "domain": [dict(zip(("expr", "low", "high"), map(str, line), strict=True)) for line in lines],
    }
