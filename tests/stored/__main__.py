"""Write NAME.pickle.gz with the jaxreg that is importable, which must be the release NAME.

Run it in tests/: `PYTHONPATH=<checkout of the release> python -m stored NAME`.
"""

import gzip
import pickle
import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import jaxreg
from jaxreg import linear_model, losses, penalties
from jaxreg.penalties import L1, L2
from jaxreg.solvers import ProximalGradient
from stored import (
    DIRECTORY,
    compute_outputs,
    compute_shrinkage,
    compute_squared_distance,
    compute_sum_of_squares,
)

WEIGHTS = [2.0, 1.5, 1.0, 1.0, 0.5]
ALPHAS = [1.0, 0.1, 0.01]


def make_penalties():
    return {
        "L1": L1(),
        "L1-series": L1(pd.Series(WEIGHTS, list("abcde"))),
        "L2": L2(WEIGHTS),
        "ElasticNet": penalties.ElasticNet(0.3, np.array(WEIGHTS)),
        "MCP": penalties.MCP(2.5),
        "SCAD": penalties.SCAD(weights=WEIGHTS),
        "SLOPE": penalties.SLOPE(WEIGHTS),
        "Box": penalties.Box(-1, WEIGHTS),
        "NonNegative": penalties.NonNegative(),
        "Simplex": penalties.Simplex(),
        "GroupL1": penalties.GroupL1(["u", "u", "v", "w", "v"], weights=[1, 2, 3]),
        "TotalVariation": penalties.TotalVariation(),
        "Quadratic": penalties.Quadratic(np.diag(WEIGHTS)),
        "Smooth": penalties.Smooth(compute_sum_of_squares),
        "Separable": penalties.Separable(compute_sum_of_squares, convex=True),
        "Custom": penalties.Custom(compute_sum_of_squares, compute_shrinkage),
        "Fixed": penalties.Fixed(0.1 * L2()),
        "sum": 2 * L1(WEIGHTS) + penalties.GroupL1([0, 0, 1, 1, 2]) + penalties.NonNegative(),
    }


def make_losses():
    return {
        "half_squared_error": losses.half_squared_error,
        "logistic": losses.logistic,
        "multinomial": losses.multinomial,
        "poisson": losses.poisson,
        "gamma": losses.gamma,
        "tweedie": losses.tweedie(power=1.2),
        "huber": losses.huber(delta=0.5),
        "expectile": losses.expectile(level=0.8),
        "smoothed_quantile": losses.smoothed_quantile(level=0.2, width=0.3),
    }


def make_results(X, y):
    frame, ols = pd.DataFrame(X, columns=list("abcde")), jaxreg.fit(X, y)
    logistic = {"loss": losses.logistic, "penalty": L2(), "alpha": 0.1}
    multinomial = logistic | {"loss": losses.multinomial}
    trainer = jaxreg.Trainer(compute_squared_distance, penalty=L1(), alpha=0.1)
    return {
        "ols": ols,
        "frame": jaxreg.fit(frame, np.c_[y, -y], penalty=L1(), alpha=0.1, offset=X[:, 4]),
        "logistic": jaxreg.fit(X, y > 0, **logistic),
        "multinomial": jaxreg.fit(X, np.digitize(y, [-1, 1]), **multinomial),
        "path": jaxreg.path(X, y, penalty=L1(), alphas=ALPHAS),
        "folds": jaxreg.cross_validate(frame, y, penalty=L1(), alphas=ALPHAS),
        "leave_one_out": jaxreg.cross_validate(X, y, penalty=L2(), alphas=ALPHAS, folds="loo"),
        "criteria": jaxreg.information_criteria(X, y, penalty=L1(), alphas=ALPHAS),
        "summary": jaxreg.summary(ols, X, y),
        "minimum": jaxreg.minimize(
            compute_squared_distance, np.zeros(5), X[0], penalty=L1(), alpha=0.1, history=True
        ),
        "trainer": (trainer, trainer.init(np.zeros(5), X[0])),
    }


def make_estimators(X, y):
    """Return each unfitted estimator with the keyword arguments of its `fit`."""
    regression, labels = {"X": X, "y": y}, np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])]
    return [
        (linear_model.LinearRegression(), regression),
        (linear_model.Ridge(2.0, penalty_weights=WEIGHTS), regression),
        (linear_model.RidgeCV(cv=KFold(3), scoring="r2"), regression),
        (linear_model.Lasso(0.1, warm_start=True), regression),
        (linear_model.LassoCV(alphas=ALPHAS), regression),
        (linear_model.ElasticNet(0.1, l1_ratio=0.3), regression),
        (linear_model.ElasticNetCV(alphas=ALPHAS, l1_ratio=[0.3, 0.9]), regression),
        (
            linear_model.PenalizedRegressor(
                losses.huber(delta=0.5), L1() + 0.5 * L2(), solver=ProximalGradient()
            ),
            regression | {"offset": X[:, 4]},
        ),
        (linear_model.PenalizedRegressorCV(penalty=L1(WEIGHTS), alphas=ALPHAS), regression),
        (linear_model.PenalizedClassifier(), {"X": X, "y": labels}),
        (linear_model.PenalizedClassifierCV(alphas=ALPHAS, cv=2), {"X": X, "y": y > 0}),
    ]


def write_archive(release):
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 5))
    y = X[:, :2] @ [2, -1] + 0.1 * random.normal(size=60)
    models = {"penalty": make_penalties(), "loss": make_losses(), "result": make_results(X, y)}
    models["estimator"], fit_arguments = {}, {}
    for estimator, arguments in make_estimators(X, y):
        name = type(estimator).__name__
        models["estimator"][name], fit_arguments[name] = estimator.fit(**arguments), arguments

    # Each object is a separate pickle, so that one failure to load does not affect the others.
    entries = {
        (kind, name): (pickle.dumps(model), compute_outputs(model, X, y))
        for kind, named_models in models.items()
        for name, model in named_models.items()
    }
    for key, (pickled, outputs) in entries.items():
        entries[key] = pickled, {name: np.asarray(value) for name, value in outputs.items()}
    archive = {"X": X, "y": y, "entries": entries, "fit_arguments": fit_arguments}
    compressed = gzip.compress(pickle.dumps(archive), mtime=0)
    (DIRECTORY / f"{release}.pickle.gz").write_bytes(compressed)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxreg.GridWarning)
    write_archive(sys.argv[1])
