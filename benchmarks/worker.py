"""Runs one contender in a process of its own: `worker.py CONTENDER FOLDER ROWS MODEL`.

Each input line is a tolerance and a duration. The worker repeats the job for that long, saves the
coefficients, and prints the median seconds. glmnet.R does the same in R.
"""

import importlib
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse
from models import MODELS


def main(name: str, folder: Path, rows: int, model: str) -> None:
    is_ours, name = name.startswith("jaxreg."), name.removeprefix("jaxreg.")
    module = importlib.import_module("ours" if is_ours else "contenders")
    solve = getattr(module, name)(MODELS[model])
    X, y, alphas = (np.fromfile(folder / part) for part in ("X", "y", "alphas"))
    if (folder / "starts").exists():
        indices, starts = (
            np.fromfile(folder / part).astype(np.int32) for part in ("rows", "starts")
        )
        X = scipy.sparse.csc_matrix((X, indices, starts), (rows, len(starts) - 1))
    else:
        X = X.reshape(rows, -1)
    print("ready", flush=True)
    for line in sys.stdin:
        tol, duration = map(float, line.split())
        times = []
        while not times or sum(times) < duration:
            start = time.perf_counter()
            answer = solve(X, y, alphas, tol)
            times.append(time.perf_counter() - start)
        answer().tofile(folder / "coef")
        print(statistics.median(times), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
