"""Figures. Each function draws on a matplotlib Axes, by default a new one, and returns it."""

from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxreg import frames, inputs, tables
from jaxreg.arrays import Array
from jaxreg.generic import Minimum
from jaxreg.result import Fit
from jaxreg.selection import CrossValidation

_LABEL_GAP = 0.045  # as a share of the height


def fit(
    models: Fit | Mapping[str, Fit],
    X: Any,
    y: Any,
    *,
    feature: int | str = 0,
    target: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The data against one feature, and each model's line with the other features at their means.

    `models` is one model, or a dict from labels to models. An offset is taken as 0.
    """
    ax, labelled = _axes(ax), models if isinstance(models, Mapping) else {"fit": models}
    frames.require_same_index({"X": X, "y": y})
    first = next(iter(labelled.values()))
    X, names = _features(X, *labelled.values()), _names(first)
    if isinstance(feature, str) and feature not in names:
        raise ValueError(f"feature is {feature!r}, which the model lacks. Pass a name or an index.")
    column = names.index(feature) if isinstance(feature, str) else feature
    _scatter(ax, X[:, column], _target(first, y, len(X), target))

    line = np.tile(X.mean(axis=0), (100, 1))
    line[:, column] = np.linspace(X[:, column].min(), X[:, column].max(), 100)
    curves = [
        ax.plot(line[:, column], _of_target(_single(model).predict(line, np.zeros(100)), 1, target))
        for model in labelled.values()
    ]
    _legend(ax, curves, labelled)
    ax.set_xlabel(names[column], parse_math=False)
    ax.set_ylabel("y")
    return ax


def path(
    path: Fit | CrossValidation,
    X: Any = None,
    *,
    labels: int = 10,
    target: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Coefficients against alpha. The `labels` largest curves are coloured and named.

    Given X, coefficients are per standard deviation of their columns, and so comparable.
    """
    path = path.path if isinstance(path, CrossValidation) else path
    ax, order = _axes(ax), np.argsort([-float(model.alpha) for model in path])
    alphas, coef = np.asarray(path.alpha)[order], _of_target(path.coef, 1, target, 3)[order]
    if X is not None:
        coef = coef * _features(X, path).std(axis=0)
    heights = np.abs(coef).max(axis=0)
    named, others = np.split(np.argsort(-heights)[: np.count_nonzero(heights)], [labels])
    _alpha_axis(ax, alphas)
    ax.axhline(0, color="black", linewidth=0.6)
    curves = [np.c_[alphas, coef[:, feature]] for feature in others]
    ax.add_collection(LineCollection(curves, colors="0.75", linewidths=0.6))
    lines = ax.plot(alphas, coef[:, named]) if len(named) else []

    bottom, top = ax.get_ylim()
    places, names = _spread_out((coef[-1, named] - bottom) / (top - bottom)), _names(path)
    for feature, line, place in zip(named, lines, places, strict=True):
        ax.annotate(
            names[feature],
            (alphas[-1], coef[-1, feature]),
            (1.03, place),
            textcoords="axes fraction",
            color=line.get_color(),
            verticalalignment="center",
            arrowprops={"arrowstyle": "-", "color": "0.7", "linewidth": 0.5, "relpos": (0, 0.5)},
            parse_math=False,
        )
    ax.set_ylabel("coefficient" if X is None else "coefficient per standard deviation")
    return ax


def cross_validation(
    result: CrossValidation, *, target: int | None = None, ax: Axes | None = None
) -> Axes:
    """The mean held-out error with bars of one standard error, and both chosen alphas."""
    ax = _axes(ax)
    mean, spread = (_of_target(a, 1, target, 2) for a in (result.mean_error, result.standard_error))
    _alpha_axis(ax, np.asarray(result.alphas))
    ax.errorbar(result.alphas, mean, spread, fmt=".", markersize=5, ecolor="0.75", elinewidth=1)
    for name, style in {"best_alpha": "C3--", "alpha_1se": "C2:"}.items():
        alpha = float(_of_target(getattr(result, name), 0, target, 1))
        ax.axvline(alpha, color=style[:2], linestyle=style[2:], label=f"{name} = {alpha:.3g}")
    ax.set_ylabel("held-out error")
    ax.legend()
    return ax


def residuals(
    model: Fit,
    X: Any,
    y: Any,
    *,
    offset: Any = None,
    target: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`y - prediction` against the prediction."""
    frames.require_same_index({"X": X, "y": y, "offset": offset})
    ax, prediction = _axes(ax), _of_target(_single(model).predict(X, offset), 1, target)
    y = _target(model, y, len(prediction), target)
    _scatter(ax, prediction, y - prediction)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel="prediction", ylabel="residual")
    return ax


def history(
    runs: Minimum | Mapping[str, Minimum], *, ax: Axes | None = None, of: str = "residual"
) -> Axes:
    """For each run of `minimize(..., history=True)`, a curve over its steps.

    `runs` is one, or a dict from labels to runs. `of="value"` shows the objective, less the lowest
    that any run reached.
    """
    ax, labelled = _axes(ax), runs if isinstance(runs, Mapping) else {runs.solver: runs}
    if of not in ("residual", "value"):
        raise ValueError(f'of is {of!r}. Choose "residual" or "value".')
    if any(run.history is None for run in labelled.values()):
        raise ValueError("A run has no history. Pass history=True to minimize.")
    curves = [np.asarray(getattr(run.history, of)) for run in labelled.values()]
    lowest = np.nanmin(np.concatenate(curves)) if of == "value" else 0
    _legend(ax, [ax.plot(curve - lowest) for curve in curves], labelled)
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="step", ylabel="objective above the lowest" if of == "value" else "residual")
    return ax


def _legend(ax: Axes, curves: list[Any], labels: Iterable[str]) -> None:
    for text in ax.legend([curve for (curve,) in curves], list(labels)).get_texts():
        text.set_parse_math(False)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _alpha_axis(ax: Axes, alphas: Array) -> None:
    """Logarithmic, with room for an alpha of 0. Models grow from left to right."""
    if alphas.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=np.min(alphas[alphas > 0], initial=1))
    ax.xaxis.set_inverted(True)
    ax.margins(x=0.01)
    ax.set_xlabel("alpha")


def _scatter(ax: Axes, x: Array, y: Array) -> None:
    many = len(x) > 1000
    ax.scatter(x, y, s=3 if many else 14, color="0.4", alpha=0.6, linewidths=0, rasterized=many)


def _spread_out(places: Array) -> Array:
    """The nearest heights, in the same order, that leave room for a line of text each."""
    order = np.argsort(places)
    steps = _LABEL_GAP * np.arange(len(places))
    wanted = places[order] - steps
    pushed_up, pushed_down = np.maximum.accumulate(wanted), np.minimum.accumulate(wanted[::-1])
    settled = np.clip((pushed_up + pushed_down[::-1]) / 2, 0, 1 - steps.max(initial=0))
    return (settled + steps)[np.argsort(order)]


def _of_target(values: Any, axis: int, target: int | None, ndim: int | None = None) -> Array:
    """The values for one target, if they have an axis over targets."""
    values = np.asarray(values)
    if values.ndim < (ndim or 2):
        return values
    if target is None and values.shape[axis] > 1:
        raise ValueError(f"There are {values.shape[axis]} targets. Choose one with target=.")
    return values.take(target or 0, axis)


def _features(X: Any, *models: Fit) -> Array:
    for model in models:
        frames.require_same_columns(model.feature_names, X)
    return np.asarray(inputs.read_features(X))


def _target(model: Fit, y: Any, rows: int, target: int | None) -> Array:
    """One column of y, on the scale of `model.predict`."""
    y = frames.align_columns("y", y, model.classes or model.target_names)
    return _of_target(inputs.read_targets(model.link, y, rows, None, model.classes)[0], 1, target)


def _single(model: Fit) -> Fit:
    if model.converged.ndim:
        raise ValueError("This is a path. Pass one of its models, such as path[-1].")
    return model


def _names(model: Fit) -> list[str]:
    return tables.names_or_default(model.feature_names, model.coef.shape[-1])
