"""Penalties: pytrees with a value and a proximal operator, which add and scale."""

from jaxreg.penalties.base import Fixed, Penalty
from jaxreg.penalties.constraints import Box, NonNegative, Simplex
from jaxreg.penalties.functions import Custom, Quadratic, Smooth
from jaxreg.penalties.groups import GroupL1
from jaxreg.penalties.norms import L1, L2, ElasticNet
from jaxreg.penalties.ordered import SLOPE, TotalVariation
from jaxreg.penalties.separable import MCP, SCAD, Separable

__all__ = [
    "L1",
    "L2",
    "MCP",
    "SCAD",
    "SLOPE",
    "Box",
    "Custom",
    "ElasticNet",
    "Fixed",
    "GroupL1",
    "NonNegative",
    "Penalty",
    "Quadratic",
    "Separable",
    "Simplex",
    "Smooth",
    "TotalVariation",
]
