"""Penalties as solvers see them: checked, sized to the coefficients, and in one normal form."""

from jaxreg.proximal.operator import Operator, Term
from jaxreg.proximal.parts import Parts
from jaxreg.proximal.strengths import Strengths
from jaxreg.proximal.sums import Sum

__all__ = ["Operator", "Parts", "Strengths", "Sum", "Term"]
