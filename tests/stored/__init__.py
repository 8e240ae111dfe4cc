"""Objects pickled by a release, and the outputs that the release computed from them."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxreg

DIRECTORY = Path(__file__).parent
RESULT_FIELDS = {
    "Fit": "coef intercept alpha converged steps residual nonzero_count",
    "CrossValidation": "alphas errors mean_error standard_error best_alpha alpha_1se converged",
    "Criteria": "degrees_of_freedom aic bic",
    "Summary": "estimate standard_error t p lower upper r_squared residual_std",
    "Minimum": "params value converged steps residual history",
    "TrainerState": "params value converged steps residual",
}


# The pickles refer to the next three functions by module and name.
def compute_sum_of_squares(coef):
    return jnp.sum(coef**2)


def compute_shrinkage(coef, step):
    return coef / (1 + 2 * step)


def compute_squared_distance(params, target):
    return jnp.sum((params - target) ** 2) / 2


def compute_outputs(model, X, y):
    """Return the arrays that the public interface of `model` gives for X (60, 5) and y (60,)."""
    if isinstance(model, jaxreg.penalties.Penalty):
        coef = pd.Series([0.4, 0.3, 0.0, 0.1, 0.2], list("abcde"))
        is_labelled = isinstance(getattr(model, "weights", None), pd.Series)
        return {"value": model.value(coef if is_labelled else coef.to_numpy())}
    if isinstance(model, tuple):
        trainer, state = model
        return compute_outputs(trainer.step(state, X[0]), X, y)
    if hasattr(model, "get_params"):
        methods = [name for name in ("decision_function", "predict_proba") if hasattr(model, name)]
        offset = {"offset": X[:, 4]} if getattr(model, "has_offset_", False) else {}
        outputs = {name: getattr(model, name)(X) for name in methods}
        return outputs | {"predict": model.predict(X, **offset), "coef_": model.coef_}
    if callable(model):
        return {"loss": model(X[:, 0].astype(np.float32), np.abs(y).astype(np.float32))}
    outputs = {name: getattr(model, name) for name in RESULT_FIELDS[type(model).__name__].split()}
    if isinstance(model, jaxreg.Fit):
        outputs["predict"] = model.predict(X, X[:, 4] if model.has_offset else None)
    for name in ("path", "best", "best_1se"):
        if hasattr(model, name):
            outputs[name] = getattr(model, name).predict(X)
    return outputs
