"""Compares the local minima that jaxreg and skglm reach with MCP and SCAD, along a path."""

import argparse

import cases
import numpy as np
from models import MODELS
from skglm import datafits, penalties, solvers

import jaxreg

PENALTIES = {
    "MCP": (jaxreg.penalties.MCP(3.0), lambda alpha: penalties.MCPenalty(alpha, 3.0)),
    "SCAD": (jaxreg.penalties.SCAD(3.7), lambda alpha: penalties.SCAD(alpha, 3.7)),
}
CASES = ("small", "gasoline", "riboflavin", "leukemia", "wide")
TIE = 1e-7  # relative


def objective_ratios(name: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Ours over skglm's at each alpha. skglm starts from the alpha before."""
    X, y = np.asfortranarray(X - X.mean(axis=0)), y - y.mean()
    ours, theirs = PENALTIES[name]
    alphas = MODELS["lasso"].alphas(X, y)
    path = jaxreg.path(X, y, penalty=ours, alphas=alphas)
    assert path.converged.all()
    solver = solvers.AndersonCD(tol=1e-7 * alphas[0], fit_intercept=False, max_iter=50)
    other = solver.path(X, y, datafits.Quadratic(), theirs(1.0), alphas)[1].T

    def objectives(coefs: np.ndarray) -> np.ndarray:
        values = [theirs(alpha).value(coef) for alpha, coef in zip(alphas, coefs, strict=True)]
        return ((coefs @ X.T - y) ** 2).mean(axis=1) / 2 + values

    return objectives(path.coef) / objectives(other)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="other seeds also change the shapes")
    seed = parser.parse_args().seed
    print("| case |", " | ".join(PENALTIES), "|\n" + "| --- " * 3 + "|")
    for case in filter(cases.is_available, CASES):
        ratios = [objective_ratios(name, *cases.load(case, seed)) for name in PENALTIES]
        cells = (f"{r.mean():.3f} ({np.sum(r < 1 - TIE)} / {np.sum(r > 1 + TIE)})" for r in ratios)
        print(f"| {case} |", " | ".join(cells), "|", flush=True)
    print("\nThe mean of jaxreg's objective over skglm's (alphas where it is lower / higher).")
