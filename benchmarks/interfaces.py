"""Times every model through each interface, beside the fastest peer for the same job."""

import argparse

import cases
from models import MODELS
from race import Entry, Race, installed

ONE_ALPHA = ["fit", "estimator", "minimize"]
PEERS = {  # the fastest for one alpha, and for a path
    "ols": ("sklearn", None),
    "ridge": ("sklearn", "sklearn"),
    "lasso": ("sklearn lars_path", "lars_path lasso_path"),
    "elastic-net": ("sklearn glmnet", "glmnet"),
    "group": ("adelie", "adelie"),
    "logistic": ("adelie glmnet", "adelie glmnet"),
}


def cells(ours: list[Entry], others: list[Entry]) -> list[str]:
    rival = min(entry.seconds for entry in others if entry.is_accurate)
    return [
        f"**{rival / entry.seconds:.2g}x** {entry.first_call:.1f} s, {entry.megabytes:.0f} MB"
        if entry.is_accurate
        else f"no certified answer in {entry.seconds:.0f} s"
        for entry in ours
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PEERS, default=[*PEERS])
    parser.add_argument("--cases", nargs="+", choices=cases.NAMES, default=["small", "riboflavin"])
    parser.add_argument("--seed", type=int, default=0, help="other seeds also change the shapes")
    options = parser.parse_args()
    print("| speed-up, first call, memory | `fit` | estimator | `minimize` | `jit` of `vmap` |")
    print("| --- " * 5 + "|")
    for name in options.models:
        for case in filter(cases.is_available, options.cases):
            X, y = MODELS[name].load(case, options.seed)
            alphas, (for_one, for_path) = MODELS[name].alphas(X, y), PEERS[name]
            with Race(name, X, y, alphas[50:51]) as race:
                row = cells(*race.run(ONE_ALPHA, installed(for_one.split())))
            if for_path:
                with Race(name, X, y, alphas) as race:
                    row += cells(*race.run(["vmap"], installed(for_path.split())))
            print(f"| {name}, {case} |", " | ".join([*row, ""][:4]), "|", flush=True)
