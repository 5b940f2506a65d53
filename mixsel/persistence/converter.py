"""The strict cattrs converter for saved documents, and the model values that need hooks."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, get_origin

import attrs
import numpy as np
from numpy.typing import NDArray

from mixsel.config.options import build_part, unstructure_value
from mixsel.errors import MixselError, Note
from mixsel.model import Mixture, Preparation, Projection
from mixsel.model.rule import Distance
from mixsel.model.transforms import Transform

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")


def structure_json(value: Any, cls: type[T]) -> T:
    """Parsed JSON as a `cls`. A wrong type raises TypeError, and a missing key KeyError."""
    from cattrs.errors import CattrsError

    try:
        return _get_converter().structure(value, cls)
    except CattrsError as error:
        raise TypeError(error) from error


def structure_part(kind: str, value: Any) -> Any:
    """A registered part from its name and options. Nothing is imported for it."""
    try:
        return build_part(kind, value, kind)
    except MixselError as error:
        raise MixselError(Note("persistence.missing_part", cause=error.note)) from error


def unstructure_mixture(mixture: Mixture) -> dict[str, Any]:
    return attrs.asdict(mixture, recurse=False) | {"family": unstructure_value(mixture.family)}


def unstructure_preparation(preparation: Preparation) -> dict[str, Any]:
    entry = _unstructure_transforms(preparation)
    entry["projection"] = preparation.projection and _unstructure_transforms(preparation.projection)
    entry["piles"] = entry.pop("point_masses")
    return entry


def unstructure_notes(texts: Iterable[str]) -> dict[str, Any]:
    """A document's `messages`: the code, severity and fields of each text that is a Note."""
    return {text: vars(text) for text in texts if isinstance(text, Note)}


def structure_note(text: Any, messages: Mapping[str, Any]) -> Note:
    """`text` with what `unstructure_notes` saved for it."""
    entry = messages.get(structure_json(text, str), {})
    return Note.from_text(text, **structure_json(entry, dict[str, Any]))


def _unstructure_transforms(value: Preparation | Projection) -> dict[str, Any]:
    transforms = {name: str(transform) for name, transform in value.transforms.items()}
    return attrs.asdict(value, recurse=False) | {"transforms": transforms}


def _is_array_type(annotation: Any) -> bool:
    origin: Any = get_origin(annotation)
    return origin in (np.ndarray, NDArray)


@cache
def _get_converter() -> "cattrs.Converter":
    import cattrs  # only loading needs it
    from cattrs.gen import make_dict_structure_fn, override

    converter = cattrs.Converter(detailed_validation=False)
    for cls in (bool, int, str):
        converter.register_structure_hook(cls, _structure_exact)
    converter.register_structure_hook(float, _structure_float)
    converter.register_structure_hook_func(_is_array_type, _structure_array)
    converter.register_structure_hook(Transform, lambda text, _: Transform.parse(text))
    converter.register_structure_hook_func(
        lambda t: t is Distance, lambda value, _: structure_part("distance", value)
    )
    converter.register_structure_hook(Mixture, _structure_mixture)
    converter.register_structure_hook(
        Preparation,
        make_dict_structure_fn(Preparation, converter, point_masses=override(rename="piles")),
    )
    return converter


def _structure_exact(value: Any, cls: type) -> Any:
    if not isinstance(value, cls) or (cls is int and isinstance(value, bool)):
        raise TypeError(f"expected {cls.__name__}, got {value!r:.40}")
    return value


def _structure_float(value: Any, _: type) -> float:
    if isinstance(value, float):
        return value
    return math.nan if value is None else float(_structure_exact(value, int))


def _structure_array(value: Any, _: Any = None) -> Any:
    return np.array(_structure_exact(value, list), dtype=np.float64)


def _structure_mixture(entry: Mapping[str, Any], _: type) -> Mixture:
    return Mixture(
        structure_part("family", entry["family"]),
        _structure_array(entry["weights"]),
        {name: _structure_array(values) for name, values in entry["parameters"].items()},
        {
            name: _structure_array(value) if isinstance(value, list) else value
            for name, value in entry["shared"].items()
        },
    )
