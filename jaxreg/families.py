"""What a built-in loss knows besides its value: its inverse link, and the targets it accepts."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from jaxreg.arrays import Array, namespace


class Family(NamedTuple):
    link: str
    least: float = -np.inf
    most: float = np.inf
    description: str = ""

    def accepts(self, y: Array) -> Array:
        return (self.least <= y) & (y <= self.most)

    def require(self, y: Array, weights: Array | None, has_intercept: bool) -> None:
        """Refuse (rows, targets) outside the domain, or with no finite best intercept."""
        if self.link == "identity":
            return
        y = np.asarray(y)
        for row, column in np.argwhere(~self.accepts(y))[:1]:
            remedy = "Recode y, or choose another loss."
            if self.link == "logit" and len(labels := np.unique(y)) == 2:
                remedy = f"To model the probability of {labels[1]:g}, pass y == {labels[1]}."
            raise ValueError(
                f"y holds {y[row, column]:g} in row {row}, but this loss needs {self.description}. "
                + remedy
            )
        y = y if weights is None else y[weights > 0]
        at_end = (y == 0).all(axis=0) | (y == self.most).all(axis=0)
        for column in np.flatnonzero(at_end & has_intercept)[:1]:
            found = f"y is {y[0, column]:g} in every row" + f" of column {column}" * (
                y.shape[1] > 1
            )
            lacking = "only one class there" if self.most == 1 else "no positive value"
            raise ValueError(f"{found}. With {lacking}, the loss has no minimum. Add other rows.")


REAL = Family("identity")
PROBABILITIES = Family("logit", 0, 1, "values from 0 to 1")
CLASSES = Family("softmax", 0, 1, "values from 0 to 1")
COUNTS = Family("log", 0, np.inf, "values that are not negative")
POSITIVE = Family("log", float(np.finfo(np.float32).tiny), np.inf, "values above 0")


def family_of(loss: Any) -> Family:
    """That of a built-in loss. Any other predicts on the scale of y."""
    return getattr(loss.func if isinstance(loss, functools.partial) else loss, "family", REAL)


def treats_rows_alike(loss: Any) -> bool:
    """A user's loss, or a parameter of ours, may have an entry for each row."""
    if isinstance(loss, functools.partial):
        return treats_rows_alike(loss.func) and not any(map(np.ndim, loss.keywords.values()))
    return hasattr(loss, "family")


def inverse_link(link: str, prediction: Array) -> Array:
    xp = namespace(prediction)
    special = scipy.special if xp is np else jax.scipy.special
    if link == "softmax":
        return special.softmax(prediction, axis=-1)
    return {"identity": xp.asarray, "log": xp.exp, "logit": special.expit}[link](prediction)
