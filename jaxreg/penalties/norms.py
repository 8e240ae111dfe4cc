"""The lasso, ridge and elastic-net penalties.

A weight of 0 leaves a feature unpenalized, and an infinite weight excludes it.
"""

from numbers import Real
from typing import ClassVar

import numpy as np

from jaxreg.arrays import Array, pytree
from jaxreg.penalties.base import Penalty, as_array
from jaxreg.proximal import Strengths, Sum


@pytree
class L1(Penalty):
    """`sum(weights * |coef|)`: the lasso (Tibshirani, 1996).

    >>> import numpy as np
    >>> L1().prox(np.array([3.0, -0.5]), step=1.0)
    array([2., 0.])
    """

    weights: Array | None = None
    _coefficient_fields: ClassVar = {"weights": None}

    def as_sum(self) -> Sum:
        return Sum(Strengths(l1=as_array(self.weights)))


@pytree
class L2(Penalty):
    """`sum(weights * coef**2) / 2`: ridge (Hoerl and Kennard, 1970).

    >>> import numpy as np
    >>> float(L2().value(np.array([3.0, 4.0])))
    12.5
    """

    weights: Array | None = None
    _coefficient_fields: ClassVar = {"weights": None}

    def as_sum(self) -> Sum:
        return Sum(Strengths(l2=as_array(self.weights)))


@pytree
class ElasticNet(Penalty):
    """`l1_ratio * L1(weights) + (1 - l1_ratio) * L2(weights)` (Zou and Hastie, 2005).

    >>> import numpy as np
    >>> float(ElasticNet(l1_ratio=0.5).value(np.array([3.0, 4.0])))
    9.75
    """

    l1_ratio: Array = 0.5
    weights: Array | None = None
    _coefficient_fields: ClassVar = {"l1_ratio": None, "weights": None}

    def as_sum(self) -> Sum:
        ratio, weights = self.l1_ratio, as_array(self.weights)
        if isinstance(ratio, Real):
            if not 0 <= float(ratio) <= 1:
                raise ValueError(f"l1_ratio is {ratio}. Choose it between 0 (ridge) and 1 (lasso).")
            if ratio in (0, 1):
                return Sum(Strengths(l1=weights) if ratio else Strengths(l2=weights))
        ratio = as_array(ratio, np.nan)
        return Sum(Strengths(l1=ratio * weights, l2=(1 - ratio) * weights))
