"""Reads JSON whose shape nobody has promised."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from rfs_guardrail.errors import InputError, explain

Json = dict[str, Any]
Fields = TypeVar("Fields", bound=BaseModel)


class KnownFields(BaseModel):
    """Checks the fields that we read. All others pass as they are."""

    model_config = ConfigDict(strict=True)


def checked(fields: type[Fields], body: object) -> Fields:
    try:
        return fields.model_validate(body)
    except ValidationError as error:
        raise InputError(f"{explain(error)}.") from None


def check_encoding(text: str, name: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} holds half of a surrogate pair. Repair its encoding.") from None


def without_arrays(value: object) -> object:
    """Convert one of NumPy's arrays or numbers, as pandas hands them out, to Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def mapping_in(value: object) -> Json:
    """Return a copy of a mapping. Anything else gives an empty one."""
    return dict(value) if isinstance(value, Mapping) else {}


def list_in(fields: Mapping[str, Any], key: str) -> list[Any]:
    """Return the list under a key. A single value becomes a list of one."""
    value = fields.get(key)
    if isinstance(value, list | tuple):
        return list(value)
    return [value] if value else []


def text_in(fields: Mapping[str, Any], *keys: str) -> str:
    """Return the first text that is filled in under one of these keys."""
    return next((fields[key] for key in keys if isinstance(fields.get(key), str) and fields[key]), "")


def without(fields: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def without_nulls(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def filled(fields: Mapping[str, Any]) -> Json:
    """Leave out the fields that are null or empty."""
    return {key: value for key, value in fields.items() if value}
