"""Transforms of single columns, with their inverses and slopes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model.arrays import Array


class _Form(NamedTuple):
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    inverse_slope: Callable[[Array], Array]
    lower_bound: float


_FORMS = {
    "log": _Form(np.log, np.exp, np.exp, 0.0),
    "log1p": _Form(np.log1p, np.expm1, np.exp, -1.0),
    "asinh": _Form(np.arcsinh, np.sinh, np.cosh, -math.inf),
    "sqrt": _Form(
        lambda x: np.sign(x) * np.sqrt(abs(x)),
        lambda y: y * abs(y),
        lambda y: 2 * abs(y),
        -math.inf,
    ),
    "cbrt": _Form(np.cbrt, lambda y: y * y * y, lambda y: 3 * y * y, -math.inf),
}


@frozen
class Transform:
    """y = form((x - origin) / cofactor), written `log`, `asinh:150` or `asinh:150:-20`.

    The roots `sqrt` and `cbrt` keep the sign of their argument.
    """

    form: str
    cofactor: float = 1.0
    origin: float = 0.0

    @classmethod
    def parse(cls, text: str) -> "Transform":
        form, _, numbers = text.strip().replace("(", ":").removesuffix(")").partition(":")
        if form not in _FORMS:
            raise MixselError(
                Note("model.unknown_transform", name=form, hint=suggest_name(form, _FORMS))
            )
        cofactor, _, origin = numbers.partition(":")
        try:
            transform = cls(form, float(cofactor or 1), float(origin or 0))
        except ValueError:
            transform = cls(form, math.nan)
        if not (0 < transform.cofactor < math.inf and math.isfinite(transform.origin)):
            raise MixselError(Note("model.invalid_cofactor", text=text, form=form))
        return transform

    def __str__(self) -> str:
        if self.origin:
            return f"{self.form}:{self.cofactor!r}:{self.origin!r}"
        return self.form if self.cofactor == 1 else f"{self.form}:{self.cofactor!r}"

    @property
    def label(self) -> str:
        """For reports. With an origin, which is usually fitted, it is a rounded formula."""
        if not self.origin:
            return str(self)
        sign = "-" if self.origin > 0 else "+"
        return f"{self.form}((x {sign} {abs(self.origin):.4g})/{self.cofactor:.4g})"

    def transform_values(self, values: Array, column: str) -> Array:
        bound = _FORMS[self.form].lower_bound * self.cofactor + self.origin
        if (is_invalid := values <= bound).any():
            row = int(is_invalid.argmax())
            raise MixselError(
                Note(
                    "model.transform_domain",
                    form=self.form,
                    bound=bound,
                    column=column,
                    value=values[row],
                    row=row + 1,
                )
            )
        return _FORMS[self.form].forward((values - self.origin) / self.cofactor)

    def invert_values(self, values: Array) -> Array:
        return self.cofactor * _FORMS[self.form].inverse(values) + self.origin

    def compute_slopes(self, values: Array) -> Array:
        """dx/dy at the transformed `values`."""
        return self.cofactor * _FORMS[self.form].inverse_slope(values)
