"""Draws docs/speed.png from the speed-ups in the tables of docs/benchmarks.md."""

import re
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"


def main() -> None:
    sections = re.split(r"^#+ (.*)$", (DOCS / "benchmarks.md").read_text("utf-8"), flags=re.M)
    found = {
        title.replace("`", ""): [float(x) for x in re.findall(r"\| \*\*>?([\d.e-]+)x\*\*", text)]
        for title, text in zip(sections[1::2], sections[2::2], strict=True)
    }
    found = {title: speedups for title, speedups in found.items() if speedups}
    _, ax = plt.subplots(figsize=(8, 1 + 0.35 * len(found)), layout="constrained")
    for row, speedups in enumerate(found.values()):
        colours = ["C0" if speedup >= 1 else "C3" for speedup in speedups]
        ax.scatter(speedups, [row] * len(speedups), c=colours, s=22, alpha=0.6, linewidths=0)
        ax.scatter(statistics.geometric_mean(speedups), row, marker="|", c="black", s=250)
    ax.axvline(1, color="0.5", linewidth=0.8)
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_yticks(range(len(found)), found)
    ax.invert_yaxis()
    ax.set_xlabel("speed-up over the fastest peer: each case, and the geometric mean")
    plt.savefig(DOCS / "speed.png", dpi=110)
