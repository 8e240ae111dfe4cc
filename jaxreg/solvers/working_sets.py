"""A path on many features, a few at a time.

Each round solves a block of alphas on a working set: the support so far and the features nearest
to entering. One matrix product then checks all the other features for the whole block. The path
advances to the first alpha at which one of them belongs in the model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.arrays import Array, assign, namespace, repeat, tracing
from jaxreg.progress import bar
from jaxreg.solvers.base import Solution, Stopping

_MOST_STALLS = 100


class Sizes(NamedTuple):
    """How large working sets are. They come from a short ladder, since each is compiled."""

    smallest: int  # under a trace, of every one
    growth: float
    spare: int
    block: int = 25  # the most alphas in one round
    look_ahead: int = 5  # how many to try beyond those that are likely to pass

    def for_support(self, support: int) -> int:
        size = self.smallest
        while size < self.growth * support + self.spare:
            size = 2 * size if size < 512 else size * 3 // 2
        return size


class Attempt(NamedTuple):
    """A block of alphas, solved on a working set."""

    inner: Solution  # judged on the working set alone
    residual: Array  # judged on all features
    excess: Callable[[Array], Array]  # at an index in the block; above 0 if a feature should enter


class _Progress(NamedTuple):
    solution: Solution  # final for the first `done` alphas
    done: Array
    span: Array  # how many alphas to try next: a few more than the last round gained
    stalls: Array  # rounds since `done` last grew
    coef: Array  # the latest attempt at the next alpha
    urgency: Array  # of each feature's claim to a place in the working set


def follow_path(
    attempt: Callable[[Array, Array, Array, Array], Attempt],
    alphas: Array,
    start: Array,
    excess: Array,
    sizes: Sizes,
    stopping: Stopping,
    always: int = 0,
) -> Solution:
    """Solve at descending alphas. Coefficients have the features on their first axis.

    `attempt(chosen, alphas, guess, passed)` gets the coefficients of the chosen features: a guess
    for the first of the alphas, and the solution at the one before. `excess` is that at `start`.
    The last `always` features are in every working set.
    """
    xp, count, features = namespace(start, alphas), len(alphas), len(start)

    def one_round(progress: _Progress) -> _Progress:
        coef, steps, residuals = progress.solution
        passed = coef[progress.done - 1] * (progress.done > 0)
        support = ((passed != 0) | (progress.coef != 0)).reshape(features, -1).any(axis=1)
        support |= np.arange(features) >= features - always
        room = sizes.smallest if tracing() else sizes.for_support(support.sum())
        room = features if room > 0.9 * features else room
        priority = xp.where(support, xp.inf, progress.urgency)
        chosen = xp.sort(xp.argpartition(-priority, room - 1)[:room])
        # A block always has the same length. Repeats of its last alpha cost next to nothing.
        span = xp.minimum(progress.span, count - progress.done)
        offsets = xp.minimum(xp.arange(min(sizes.block, count)), span - 1)
        block = progress.done + offsets
        inner, residual, excess = attempt(
            chosen, alphas[block], progress.coef[chosen], passed[chosen]
        )

        # Other features cannot help where the working set itself is what limits the residual.
        lacking = residual > xp.maximum(stopping.tol, 2 * inner.residual)
        lacking &= progress.stalls < _MOST_STALLS
        advance = xp.where(lacking.any(), lacking.argmax(), span)
        report(0 if tracing() else advance)

        # Features that are due now come first, and then those that will be due soon.
        latest = xp.minimum(advance, len(block) - 1)
        now, soon = excess(latest), excess(xp.minimum(latest + sizes.look_ahead, len(block) - 1))
        coef = assign(assign(coef, block, 0), (block[:, None], chosen), inner.coef)
        return _Progress(
            Solution(
                coef, assign(steps, block, inner.steps[offsets]), assign(residuals, block, residual)
            ),
            progress.done + advance,
            xp.minimum(advance * 3 // 2 + sizes.look_ahead, min(sizes.block, count)),
            xp.where(advance == 0, progress.stalls + 1, 0),
            coef[block[latest]],
            xp.where(now > 0, now + abs(soon.max()), soon),
        )

    coef, zero = xp.zeros((count, *start.shape), start.dtype), xp.zeros((), int)
    empty = Solution(coef, xp.zeros(count, xp.int32), xp.zeros_like(alphas))
    first = _Progress(empty, zero, zero + min(sizes.block, count), zero, start, excess)
    with bar(0 if tracing() else count, "alpha") as report:
        return repeat(lambda progress: progress.done < count, one_round, first).solution
