"""Penalized regression in JAX: fast, composable and certified."""

import importlib
from types import ModuleType

from jaxreg import losses, penalties, solvers
from jaxreg.fitting import alpha_grid, fit, objective, path
from jaxreg.generic import Minimum, Trainer, TrainerState, minimize
from jaxreg.inference import Summary, summary
from jaxreg.result import Fit
from jaxreg.selection import (
    Criteria,
    CrossValidation,
    GridWarning,
    cross_validate,
    information_criteria,
)
from jaxreg.status import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "Criteria",
    "CrossValidation",
    "Fit",
    "GridWarning",
    "Minimum",
    "Summary",
    "Trainer",
    "TrainerState",
    "alpha_grid",
    "cross_validate",
    "fit",
    "information_criteria",
    "losses",
    "minimize",
    "objective",
    "path",
    "penalties",
    "solvers",
    "summary",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("linear_model", "plot"):  # scikit-learn and matplotlib load only when needed
        return importlib.import_module(f"jaxreg.{name}")
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
