"""Choosing alpha: by held-out error, or by an information criterion."""

from jaxreg.selection.criteria import Criteria, information_criteria
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.selection.result import CrossValidation, GridWarning

__all__ = ["Criteria", "CrossValidation", "GridWarning", "cross_validate", "information_criteria"]
