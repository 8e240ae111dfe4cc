"""Times a 100-alpha path beside its peers, at equal accuracy. Prints a Markdown table."""

import argparse
import statistics

import cases
from models import MODELS
from race import Race, installed, milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=[*MODELS][1:], default="lasso")
    parser.add_argument("--cases", nargs="+", choices=cases.NAMES)
    parser.add_argument("--peers", nargs="+", help="by default, all that have the model")
    parser.add_argument("--seed", type=int, default=0, help="other seeds also change the shapes")
    options = parser.parse_args()

    model = MODELS[options.model]
    peers = installed(options.peers or model.peers.split())
    header = ["case", "speed-up", "jaxreg", *peers, "first call, s", "MB, jaxreg / fastest peer"]
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    speedups = []
    for name in options.cases or model.cases.split():
        if not cases.is_available(name):
            print(f"| {name} | skipped: JAXREG_DATA is not set |")
            continue
        X, y = model.load(name, options.seed)
        with Race(options.model, X, y, model.alphas(X, y)) as race:
            (ours,), others = race.run(["path"], peers)
        rival = min((entry for entry in others if entry.is_accurate), key=lambda e: e.seconds)
        speedups.append(rival.seconds / ours.seconds * ours.is_accurate)
        times = [">" * (not e.is_accurate) + milliseconds(e.seconds) for e in (ours, *others)]
        memory = f"{ours.megabytes:.0f} / {rival.megabytes:.0f}"
        cells = f"**{speedups[-1]:.1f}x**", *times, f"{ours.first_call:.1f}", memory
        print(f"| {name}, {len(y)} x {X.shape[1]} |", " | ".join(cells), "|", flush=True)
    print(f"\nTimes in ms. Geometric mean speed-up: {statistics.geometric_mean(speedups):.1f}x")
