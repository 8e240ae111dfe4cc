"""scikit-learn's linear regressors, with its names, defaults and conventions for alpha."""

from jaxreg.linear_model.base import ConvergenceWarning
from jaxreg.linear_model.lasso import ElasticNet, Lasso
from jaxreg.linear_model.lasso_cv import ElasticNetCV, LassoCV
from jaxreg.linear_model.ols import LinearRegression
from jaxreg.linear_model.penalized import (
    PenalizedClassifier,
    PenalizedClassifierCV,
    PenalizedRegressor,
    PenalizedRegressorCV,
)
from jaxreg.linear_model.ridge import Ridge, RidgeCV

__all__ = [
    "ConvergenceWarning",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "PenalizedClassifier",
    "PenalizedClassifierCV",
    "PenalizedRegressor",
    "PenalizedRegressorCV",
    "Ridge",
    "RidgeCV",
]
