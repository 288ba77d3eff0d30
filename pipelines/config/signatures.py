"""A constructor's arguments as validated settings."""

import inspect
import json
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, create_model

from data_modules.errors import suggest
from pipelines.config.files import parse_collection
from pipelines.errors import UsageError

_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
_NO_DEFAULT = inspect.Parameter.empty


def parameters(cls: type) -> dict[str, inspect.Parameter]:
    """With those of the base classes that it passes `**kwargs` on to, and with their annotations evaluated."""
    found: dict[str, inspect.Parameter] = {}
    for constructor in (vars(each)["__init__"] for each in cls.__mro__[:-1] if "__init__" in vars(each)):
        _, *own = inspect.signature(constructor).parameters.values()
        for each in own:
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                found.setdefault(each.name, each.replace(annotation=_evaluated(each.annotation, constructor)))
        if not any(each.kind == each.VAR_KEYWORD for each in own):
            break
    return found


def _evaluated(annotation: Any, constructor: Any) -> Any:
    if annotation is not inspect.Parameter.empty:
        holder = SimpleNamespace(__annotations__={"value": annotation})
        with suppress(NameError, TypeError, AttributeError):  # it names a type that only a type checker imports
            return get_type_hints(holder, inspect.unwrap(constructor).__globals__, include_extras=True)["value"]
    return Any


def settings_class[SettingsT: BaseModel](
    cls: type, base: type[SettingsT], supplied: Collection[str]
) -> type[SettingsT]:
    """`base` with a field for each argument that isn't `supplied`, and whose default a run's record can hold."""
    fields: dict[str, Any] = {}
    for name, parameter in parameters(cls).items():
        required = parameter.default is _NO_DEFAULT
        if name in supplied or not (required or _is_plain(parameter.default)):
            continue
        if name.startswith("_") or name in base.model_fields or name in ("located", "fetch", "build", "refuses"):
            raise UsageError(f"{cls.__name__}'s argument {name} can't be a setting: rename it.")
        default = ... if required else parameter.default
        fields[name] = _type_of(parameter), Field(default, description=f"An argument of {cls.__name__}.")
    config = _ANY_CLASS | ConfigDict(extra="forbid", allow_inf_nan=True, ser_json_inf_nan="constants")
    with warnings.catch_warnings(action="ignore"):  # pydantic would rather keep some names to itself
        return create_model(f"{cls.__name__}Settings", __base__=base, __cls_kwargs__=dict(config), **fields)


def construct(cls: type, values: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    """Calls `cls` with `values`, which are text or a record's plain values, and with what it names of `offered`."""
    known = parameters(cls)
    arguments = {name: value for name, value in offered.items() if name in known}
    for name, value in values.items():
        if name not in known:
            raise UsageError(f"{cls.__name__} takes no argument {name}.{suggest(name, known)}")
        try:
            arguments[name] = TypeAdapter(_type_of(known[name]), config=_ANY_CLASS).validate_python(value)
        except ValidationError as invalid:
            raise UsageError(f"{cls.__name__}'s {name}={value}: {invalid.errors()[0]['msg'].lower()}.") from None
    for name, parameter in known.items():
        if name not in arguments and parameter.default is _NO_DEFAULT:
            raise UsageError(f"{cls.__name__} needs the argument {name}.")
    return cls(**arguments)


def _type_of(parameter: inspect.Parameter) -> Any:
    """Without an annotation, the default tells what it can: a default of 0 may well stand for a float."""
    annotation = parameter.annotation
    default = parameter.default
    if annotation is Any:
        likely: dict[type, Any] = {bool: bool, int: int | float, float: float, str: str | None}
        annotation = likely.get(type(default), Any)
        if isinstance(default, tuple):
            annotation = tuple[Any, ...]
        elif isinstance(default, PurePath | Enum):
            annotation = type(default)
    if default is None:
        annotation = annotation | None
    keeps_text = annotation in (str, str | None)
    return Annotated[annotation, BeforeValidator(partial(_from_text, keeps_text=keeps_text))]


def _from_text(value: Any, keeps_text: bool) -> Any:
    """Settings arrive as text. Where the type may be another, text that spells a number or a list becomes one."""
    if keeps_text:
        return value
    value = parse_collection(value)
    if isinstance(value, list):
        return [_from_text(each, keeps_text) for each in value]
    if isinstance(value, dict):
        return {key: _from_text(each, keeps_text) for key, each in value.items()}
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower() if value in ("True", "False") else value)
    return value


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(each) for key, each in value.items())
    return value is None or isinstance(value, bool | int | float | str | PurePath | Enum)
