"""The certificate, applied to least squares."""

import numpy as np

from jaxreg import optimality
from jaxreg.arrays import Array, tracing
from jaxreg.design import Quadratic
from jaxreg.optimality import Gauge
from jaxreg.proximal import Strengths

_WORTH_SCREENING = 2**13  # coefficients; fewer are judged sooner than they are picked


def certify(
    quadratic: Quadratic,
    penalty: Strengths,
    alphas: Array,
    coef: Array,
    *,
    elsewhere: Array = 0.0,
    extra_magnitude: Array = 0.0,
) -> Array:
    """The residual of each vector of coefficients along the last axis, at its own alpha."""
    gradient, misfit = quadratic.evaluate(coef)
    scale, alphas = quadratic.scale, alphas[..., None]
    if not tracing() and penalty.l1 is not None and coef.size > _WORTH_SCREENING:
        # A zero whose slope is within the L1 strength adds nothing to any term of the residual.
        per_alpha = (np.abs(gradient) / alphas).max(axis=0)
        kept = np.flatnonzero(coef.any(axis=0) | ~(per_alpha <= penalty.l1))
        coef, gradient, scale = (a[..., kept] for a in (coef, gradient, scale))
        penalty = penalty.map(lambda strength: strength[kept])
    gauge = Gauge(scale, misfit, quadratic.power**0.5 + extra_magnitude)
    return optimality.residual(coef, gradient, penalty * alphas, gauge, elsewhere)
