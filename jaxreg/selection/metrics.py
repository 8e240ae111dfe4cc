"""Reading `metric=`, in this package's convention or in scikit-learn's."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxreg.arrays import Array
from jaxreg.families import inverse_link

_ERROR_SUFFIXES = "_error", "_loss", "_deviance"


class Metric(NamedTuple):
    function: Callable[..., Array]  # (linear predictor, target), and lower is better
    accepts_weights: bool  # as the keyword `sample_weight`


def read_metric(metric: Any, link: str) -> Metric | None:
    """Recognize a scikit-learn metric by its first parameter, `y_true`, and adapt it.

    Raises:
        TypeError: For a scorer, a string, or a scikit-learn function of unknown direction.
    """
    if metric is None:
        return None
    parameters = list(inspect.signature(metric).parameters) if callable(metric) else []
    if not callable(metric) or parameters[:1] == ["estimator"]:
        raise TypeError(
            f"metric is {metric!r}. Pass a function metric(prediction, target), or one from "
            "sklearn.metrics such as r2_score, instead of a scorer or its name."
        )
    function = metric.func if isinstance(metric, functools.partial) else metric
    name = getattr(function, "__name__", type(function).__name__)
    is_target_first, is_score = parameters[:1] == ["y_true"], name.endswith("_score")
    remedy = (
        "Wrap it in a function of the linear predictor and the target for which lower is better, "
        f"such as metric=lambda prediction, target: {'' if name.endswith(_ERROR_SUFFIXES) else '-'}"
        f"{name}(target, prediction > 0) for two classes."
    )
    is_from_sklearn = str(getattr(function, "__module__", "")).startswith("sklearn.")
    if is_from_sklearn and not (is_target_first and (is_score or name.endswith(_ERROR_SUFFIXES))):
        raise TypeError(f"metric={name} is not a score or an error of (y_true, y_pred). {remedy}")
    if not is_target_first:
        return Metric(metric, "sample_weight" in parameters)

    def compute_error(prediction: Array, target: Array, **weights: Array) -> Array:
        if "pred_decision" not in parameters:
            prediction = inverse_link(link, prediction)
        try:
            value = metric(target, prediction, **weights)
        except ValueError as error:
            raise ValueError(
                f"metric={name} failed on (y, model.predict(X)): {error}. If it needs class "
                f"labels: {remedy}"
            ) from error
        return -value if is_score else value

    return Metric(compute_error, "sample_weight" in parameters)
