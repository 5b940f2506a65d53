"""Any value in JSON's own types."""

import math
import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np


def to_json_value(value: Any) -> Any:
    """`value` as dicts, lists, strings and numbers. A number that is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        is_finite = value.dtype.kind != "f" or np.isfinite(value).all()
        return value.tolist() if is_finite else to_json_value(value.tolist())
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return {str(name): to_json_value(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json_value(item) for item in value]
    if isinstance(value, str | os.PathLike):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
