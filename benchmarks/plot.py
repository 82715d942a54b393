"""Draws each workload's times as multiples of its memory floor.

usage: python benchmarks/plot.py TIMES.json GROUP OUT.svg
TIMES.json maps groups to workloads, and those to microseconds by tool and for the "floor".
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

_STYLES = {  # label, marker, colour
    "xla": ("XLA", "s", "#0072b2"),
    "eager": ("eager PyTorch", "^", "#999999"),
    "inductor": ("torch.compile", "v", "#009e73"),
    "inbounds": ("inbounds", "o", "#d55e00"),
}
_TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path)
    parser.add_argument("group")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    rows = json.loads(options.times.read_text())[options.group]
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 1 + len(rows) / 4), layout="constrained")
    for tool, (label, marker, colour) in _STYLES.items():
        ratios = [row[tool] / row["floor"] for row in rows.values()]
        axes.scatter(ratios, list(rows), label=label, marker=marker, color=colour, zorder=2)
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick}x" for tick in _TICKS])
    axes.set_xlabel("time over the memory floor (lower is better)")
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    figure.legend(loc="outside upper center", ncols=len(_STYLES), frameon=False)
    figure.savefig(options.out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
