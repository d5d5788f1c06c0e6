"""Converts between typed Python values and what the SQL functions take."""

import dataclasses
import json
import math
import types
import typing
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any
from uuid import UUID

Duration = timedelta | float
"""A length of time. A number means seconds."""


def seconds(name: str, duration: Duration) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if not isinstance(duration, int | float):
        raise TypeError(f"{name} must be a timedelta or a number of seconds, not {duration!r}")
    if duration < 0 or not math.isfinite(duration):
        raise ValueError(f"{name} must be finite and not negative, not {duration!r}")
    return duration


def interval(name: str, duration: Duration | None) -> str | None:
    return None if duration is None else f"{seconds(name, duration):.6f} seconds"


def dumps(value: object) -> str:
    return json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def dumps_or_null(value: object) -> str | None:
    return None if value is None else dumps(value)


def dumps_as(shape: Any, value: object, path: str) -> str:
    """Encode a value, and refuse one that its reader could not decode."""
    text = dumps(value)
    loads(shape, text, path)
    return text


def loads(shape: Any, text: str | None, path: str) -> Any:
    """Decode JSON as the type `shape`. Errors name the value by `path`."""
    return _build(shape, None if text is None else json.loads(text), path)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


def _build(shape: Any, value: Any, path: str) -> Any:
    if shape is Any or shape is object or type(value) is shape:
        return value
    if isinstance(value, dict) and (dataclasses.is_dataclass(shape) or typing.is_typeddict(shape)):
        return _build_record(shape, value, path)
    origin, parameters = typing.get_origin(shape) or shape, typing.get_args(shape)
    if origin in (typing.Union, types.UnionType):
        return _build_union(parameters, value, path)
    if origin is typing.Literal and value in parameters:
        return value
    if isinstance(shape, typing.NewType):
        return _build(shape.__supertype__, value, path)
    if isinstance(value, dict) and origin in (dict, Mapping) and parameters[:1] in ((), (str,)):
        item = parameters[1] if parameters else Any
        return {key: _build(item, each, f"{path}.{key}") for key, each in value.items()}
    if isinstance(value, list):
        if origin in (list, Sequence) or (origin is tuple and parameters[1:] == (...,)):
            item = parameters[0] if parameters else Any
            items = [_build(item, each, f"{path}[{i}]") for i, each in enumerate(value)]
            return tuple(items) if origin is tuple else items
        if origin is tuple and len(parameters) == len(value):
            return tuple(_build(parameters[i], each, f"{path}[{i}]") for i, each in enumerate(value))
    try:
        return _build_scalar(shape, value)
    except (ValueError, ArithmeticError):
        name = shape.__name__ if type(shape) is type else shape
        raise TypeError(f"{path} must be {name}, not {value!r:.80}") from None


def _build_scalar(shape: Any, value: Any) -> Any:
    if shape is float and type(value) is int:
        return float(value)
    if shape in (date, datetime) and isinstance(value, str):
        return shape.fromisoformat(value)
    if shape in (UUID, Decimal) and isinstance(value, str):
        return shape(value)
    if isinstance(shape, type) and issubclass(shape, Enum):
        return shape(value)
    raise ValueError


def _build_union(shapes: tuple[Any, ...], value: Any, path: str) -> Any:
    errors = []
    for shape in shapes:
        try:
            return _build(shape, value, path)
        except TypeError as error:
            errors.append(error)
    raise errors[0]


def _build_record(shape: Any, value: dict[str, Any], path: str) -> Any:
    """Ignore keys that the type lacks, so that a newer producer may add some."""
    fields, required = _fields(shape)
    if missing := required - value.keys():
        raise TypeError(f"{path}.{min(missing)} is missing")
    return shape(**{name: _build(fields[name], value[name], f"{path}.{name}") for name in fields if name in value})


@cache
def _fields(shape: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """Return the type of each field of a dataclass or TypedDict, and the names of those with no default."""
    hints = typing.get_type_hints(shape)
    if typing.is_typeddict(shape):
        return hints, shape.__required_keys__
    fields = [field for field in dataclasses.fields(shape) if field.init]
    required = (f.name for f in fields if f.default is dataclasses.MISSING and f.default_factory is dataclasses.MISSING)
    return {field.name: hints[field.name] for field in fields}, frozenset(required)
