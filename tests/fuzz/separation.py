"""Whether a problem has a minimizer, by a linear program on its unpenalized directions."""

import numpy as np
import scipy.optimize


def detect_separation(objective, eps):
    """Return whether the objective has no minimizer, or None if that depends on a tolerance.

    The result must be the same with and without the directions that are within rounding of the
    null space, and with outlying cells clipped to a size that the linear program can resolve.
    Positive row weights do not affect separation, so they are not used.
    """
    if objective.loss in ("squared", "huber") or not objective.is_unpenalized.any():
        return False
    X = objective.X[:, objective.is_unpenalized].astype(float)
    X = np.c_[X, np.ones((len(X), int(objective.has_intercept)))]
    X = X[:, X.any(axis=0)]
    if not X.size:
        return False
    # The third largest magnitude is a column scale that a row and a cell cannot both distort.
    magnitudes = np.sort(abs(X), axis=0)
    scales = np.where(magnitudes[-3] > 0, magnitudes[-3], np.where(X, abs(X), np.inf).min(axis=0))
    X = X.astype(np.longdouble) / scales
    results = set()
    for variant in [X, X.clip(-1e3, 1e3)] if abs(X).max() > 1e3 else [X]:
        rows = variant / abs(variant).max(axis=1, keepdims=True).clip(1)
        _, singular_values, vectors = np.linalg.svd(rows.astype(float), full_matrices=False)
        cutoffs = singular_values[0] * np.array([16 * np.finfo(float).eps, max(1e-12, 16 * eps)])
        for rank, cutoff in {(singular_values > c).sum(): c for c in cutoffs}.items():
            basis = rows @ vectors[:rank].T / singular_values[:rank]
            margins = solve_separation_program(objective, basis.astype(float))
            if margins is None or margins.sum() < 0.5:
                results.add(None if margins is None else False)
                continue
            # The program takes a margin of -1e-7 for 0, so confirm that the other rows can stay.
            unmoved = rows[margins < 1e-6].astype(float)
            results.add(bool((np.linalg.svdvals(unmoved) > cutoff).sum() < rank) or None)
    return results.pop() if len(results) == 1 else None


def solve_separation_program(objective, basis):
    """Return the margins of a combination of the columns that raises no row's loss, or None.

    The program maximizes the sum of the margins, each in [0, 1], so its value is 0 or at least 1.
    A positive Poisson count has a finite best prediction, so its margin must be 0.
    """
    is_positive = objective.y > 0
    margins = np.where(is_positive, 1, -1)[:, None] * basis
    upper = 1.0 * ~(is_positive & (objective.loss == "poisson"))
    result = scipy.optimize.milp(
        -margins.sum(axis=0),
        constraints=scipy.optimize.LinearConstraint(margins, 0, upper),
        bounds=scipy.optimize.Bounds(-np.inf, np.inf),
    )
    return margins @ result.x if result.success else None
