"""Measure sharedosfs beside its contenders, in one run, and print a table of ratios.

python -m bench [GROUP]... [--plot FILE.png]
"""

import argparse
import compileall
import importlib
import math
import os
import platform
import re
import tempfile
from pathlib import Path

GROUPS = (
    "files",
    "searching",
    "growth",
    "stalls",
    "postgres",
    "agents",
    "review",
    "decisions",
    "held",
    "rules",
    "console",
    "sandbox",
    "backup",
)
#: These run only when they are named.
LONG_GROUPS = ("million",)


def amount(value, unit):
    if unit != "s":
        return f"{value:.3g} {unit}"
    scale, name = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {name}"


def print_row(row):
    excess = row.ratio / row.limit - 1
    miss = f"{excess:.0%}" if excess >= 0.01 else "under 1%"
    target = (f"{row.limit:.3g}", "met" if excess <= 0 else f"**missed by {miss}**")
    theirs = amount(row.theirs, row.unit)
    against = theirs if theirs == row.against else f"{row.against}: {theirs}"
    cells = (row.work, amount(row.ours, row.unit), against, f"{row.ratio:.2f}")
    cells += target if math.isfinite(row.limit) else ("", "")
    print(f"| {' | '.join(cells)} |", flush=True)


def plot(rows, file):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot, ticker

    figure, axes = pyplot.subplots(figsize=(9, 0.3 * len(rows) + 1.2), layout="constrained")
    labels = [f"{row.work} / {row.against}" for row in rows]
    colours = ["#2a7f62" if row.ratio <= row.limit else "#c0392b" for row in rows]
    axes.hlines(labels, 1, [row.ratio for row in rows], colours, linewidth=7)
    axes.scatter(
        [row.limit for row in rows], labels, marker="|", s=160, color="black", label="target", zorder=3
    )
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="sharedosfs ÷ contender (left of 1 is quicker; red misses its target)")
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__.partition("\n")[0])
    parser.add_argument(
        "groups", nargs="*", help=f"any of {', '.join(GROUPS)}, which is the default; or {LONG_GROUPS[0]}"
    )
    parser.add_argument("--plot", type=Path, help="where to draw the timings of files and searching")
    parser.add_argument("--folder", help="a folder on the disk to measure; it needs 6 GB")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - {*GROUPS, *LONG_GROUPS}:
        parser.error(f"there is no group {min(unknown)!r}")
    processor = (
        re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or platform.machine()
    )
    versions = f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    print(f"{len(os.sched_getaffinity(0))} cores of {processor}, {versions}")
    # As pip does when it installs. Otherwise each start might be timed compiling.
    for package in ("sharedosfs", "mountctl"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    drawn = []
    for group in arguments.groups or GROUPS:
        print(
            f"\n| {group.capitalize()} | sharedosfs | Against | Ratio | Target | |\n|---|---|---|---|---|---|"
        )
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            for row in importlib.import_module(f"bench.{group}").measure(Path(folder)):
                print_row(row)
                drawn += [row] if group in ("files", "searching") and row.unit == "s" else []
    if arguments.plot:
        plot(drawn, arguments.plot)


main()
