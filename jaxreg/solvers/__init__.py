"""Solvers propose and the certificate decides. One file per algorithm."""

from jaxreg.optimality import Gauge
from jaxreg.solvers.base import Objective, Point, Solver, step_is_safe
from jaxreg.solvers.proximal_gradient import ProximalGradient

__all__ = ["Gauge", "Objective", "Point", "ProximalGradient", "Solver", "step_is_safe"]
