"""Reads a request for an answer in JSON, in the form of any API. Inside the library it has OpenAI's form."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from rfs_guardrail.chat.fields import Json, mapping_in, without
from rfs_guardrail.errors import InputError

ResponseFormat = Mapping[str, Any] | type | str
"""OpenAI's `response_format`, the Responses API's `text.format`, Ollama's `format`, a JSON Schema or a class."""

_PLAIN_TEXT: tuple[object, ...] = (None, "", "text", {}, {"type": "text"})
_SCHEMA_KEYS = ("properties", "items", "$ref", "$schema", "anyOf", "oneOf", "allOf", "enum")
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean")
# Where the requests of OpenAI, Ollama, llama.cpp, vLLM, Anthropic and Gemini keep it.
_PLACES = (
    ("response_format",),
    ("text", "format"),
    ("format",),
    ("json_schema",),
    ("guided_json",),
    ("structured_outputs", "json"),
    ("output_config", "format"),
    ("response_json_schema",),
    ("response_schema",),
    ("generationConfig", "responseJsonSchema"),
    ("generationConfig", "responseSchema"),
)


def read_format(given: object) -> Json | None:
    """Convert a format to OpenAI's form. None for plain text, and for whatever else a log keeps under that name."""
    if isinstance(given, type):
        return _with_schema(_schema_of_class(given), given.__name__)
    fields = mapping_in(given)
    kind = fields.get("type")
    if kind == "json_schema":
        described = mapping_in(fields.get("json_schema")) or without(fields, "type")
        return {"type": "json_schema", "json_schema": {"name": "reply", **described}}
    if isinstance(fields.get("schema"), Mapping):  # llama.cpp takes one beside the type "json_object"
        return _with_schema(fields["schema"])
    if kind == "json_object" or (isinstance(given, str) and given in ("json", "json_object")):
        return {"type": "json_object"}
    if kind in _SCHEMA_TYPES or not fields.keys().isdisjoint(_SCHEMA_KEYS):
        return _with_schema(fields)
    return None


def checked_format(given: object) -> Json | None:
    """Convert a caller's format to OpenAI's form, and refuse one that cannot be read."""
    form = read_format(given)
    if form is None and given not in _PLAIN_TEXT:
        raise InputError(
            f"response_format is {given!r:.80}, which cannot be read. "
            'Give a JSON Schema, a pydantic class, "json", or a format as OpenAI\'s API takes it.'
        )
    return form


def format_in(request: Mapping[str, Any]) -> Json | None:
    """Find the format that a request asks for. If it has several, one with a schema is taken."""
    forms = []
    for place in _PLACES:
        value: object = request
        for key in place:
            value = value.get(key) if isinstance(value, Mapping) else None
        form = read_format(value)
        if form:
            forms.append(form)
    return max(forms, key=lambda form: schema_in(form) is not None, default=None)


def schema_in(form: Mapping[str, Any] | None) -> Json | None:
    """Return the JSON Schema of a format in OpenAI's form. A description beside the schema is moved into it."""
    described = mapping_in(mapping_in(form).get("json_schema"))
    schema = mapping_in(described.get("schema"))
    if schema and described.get("description"):
        schema.setdefault("description", described["description"])
    return schema or None


def _with_schema(schema: Mapping[str, Any], name: str = "reply") -> Json:
    # OpenAI refuses a name with other characters, such as the brackets of a generic class.
    if not (name.isascii() and name.isidentifier()):
        name = "reply"
    return {"type": "json_schema", "json_schema": {"name": name, "schema": dict(schema)}}


def _schema_of_class(given: type) -> Json:
    try:
        return TypeAdapter(given).json_schema()
    except PydanticUserError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{given.__name__} has no JSON Schema ({reason}). Give the schema itself.") from None
