"""The functions that ``trans_funs`` can apply to an association term."""

from collections.abc import Callable
from dataclasses import dataclass

from pyjm.model.linear import Array

OUTSIDE_DOMAIN = (
    "trans_funs takes the log or the square root of a term that is zero or negative for some "
    "subjects while they are at risk. Transform the marker in its formula instead, as in "
    "log(y) ~ ..., or choose a function that is defined everywhere."
)


@dataclass(frozen=True)
class Transform:
    # Takes the array library, as it serves NumPy while a model is built and JAX once it runs.
    function: Callable[[Array, Array], Array]
    needs_positive: bool = False

    def __call__(self, eta: Array) -> Array:
        """f(η). Where that is undefined the value is finite but arbitrary."""
        xp = eta.__array_namespace__()
        return self.function(xp, xp.where(eta > 0, eta, 1.0) if self.needs_positive else eta)


TRANSFORMS = {
    "identity": Transform(lambda xp, x: x),
    "expit": Transform(lambda xp, x: (1 + xp.tanh(x / 2)) / 2),
    "exp": Transform(lambda xp, x: xp.exp(x)),
    "log": Transform(lambda xp, x: xp.log(x), needs_positive=True),
    "log2": Transform(lambda xp, x: xp.log2(x), needs_positive=True),
    "log10": Transform(lambda xp, x: xp.log10(x), needs_positive=True),
    "sqrt": Transform(lambda xp, x: xp.sqrt(x), needs_positive=True),
    "abs": Transform(lambda xp, x: xp.abs(x)),
}
