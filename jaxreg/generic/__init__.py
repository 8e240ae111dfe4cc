"""The generic trainer: any scalar JAX function of any pytree, plus a penalty."""

from jaxreg.generic.minimization import Minimum, minimize
from jaxreg.generic.stepping import Trainer, TrainerState

__all__ = ["Minimum", "Trainer", "TrainerState", "minimize"]
