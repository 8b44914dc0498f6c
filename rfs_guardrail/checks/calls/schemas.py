"""Reads the definitions of tools, and validates arguments against them. Nothing is ever fetched."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from rfs_guardrail.chat.codecs.openai import tool_name
from rfs_guardrail.checks.calls.reading import Path

Schema = Mapping[str, Any]

_TYPE_NAMES = {
    "object": "object dict hashmap map mapping",
    "array": "array list tuple set arraylist sequence",
    "number": "number float double decimal",
    "integer": "integer int long short bigint",
    "string": "string str char text",
    "boolean": "boolean bool",
    "null": "null none nonetype",
}
_TYPES = {name: kind for kind, names in _TYPE_NAMES.items() for name in names.split()}
_BRANCHES = ("anyOf", "oneOf", "allOf")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_PATTERN_SECONDS = 0.1
_MOST_STEPS = 100_000
_DEEPEST = 8


class UnusableSchemaError(Exception):
    """A schema is malformed, refers to another document, or takes too long to apply."""


class Violation(NamedTuple):
    """One way in which arguments break a schema."""

    path: Path
    value: object
    """None if the fault is with the key."""
    problem: str
    """Follows the argument's name: "is missing"."""


@dataclass(frozen=True)
class Tool:
    """A tool on offer, with its parameters as standard JSON Schema."""

    description: str
    schema: Schema
    custom: bool = False
    """It takes free text, and has no schema."""

    @classmethod
    def of_schema(cls, schema: object) -> Tool:
        """Make a tool of the JSON Schema of a structured answer, so that its fields can be looked up."""
        with suppress(RecursionError):
            return cls("", _standard(schema))
        return cls("", {})

    def violations(self, arguments: Mapping[str, Any], *, is_closed: bool = True) -> list[Violation]:
        """Validate arguments. If `is_closed`, one that the tool does not list is too many, unless it says otherwise."""
        listed = self.schema.get("properties")
        is_open = not listed or self.schema.keys() & {"additionalProperties", "patternProperties", "$ref", *_BRANCHES}
        unknown = [] if is_open or not is_closed else [key for key in arguments if key not in self.schema["properties"]]
        try:
            errors = [_cause(error) for error in _validator(self.schema).iter_errors(arguments)]
        except (Unresolvable, RecursionError, TimeoutError, OverflowError, regex.error) as error:
            raise UnusableSchemaError from error
        found = [Violation((key,), None, "is not one of its parameters") for key in unknown]
        return found + [_violation(error) for error in errors if not self._excuses(error)]

    def typed(self, arguments: Mapping[str, str]) -> dict[str, Any]:
        """Give their types to arguments that were all written as text."""
        values: dict[str, Any] = dict(arguments)
        for key, text in arguments.items():
            if not any("string" in schema.get("type", ()) for schema in self.schemas_at((key,))):
                with suppress(ValueError, RecursionError):
                    values[key] = json.loads(text.lower() if text in ("True", "False") else text)
        return values

    def schemas_at(self, path: Path) -> list[Schema]:
        """Return every schema that describes the value at a path, through references and alternatives."""
        schemas = self._expanded([self.schema])
        for key in path:
            inner = (s.get("items") if isinstance(key, int) else _member(s.get("properties"), key) for s in schemas)
            schemas = self._expanded(inner)
        return schemas

    def description_at(self, path: Path) -> str:
        """Return what the schema says of the value at a path. An item of a list has the list's description too."""
        descriptions = (schema.get("description") for schema in self._schemas_about(path))
        return " ".join(dict.fromkeys(text for text in descriptions if isinstance(text, str)))

    def offers(self, path: Path, value: object) -> bool:
        """Whether the schema holds a value as its default, or as one of its choices."""
        for schema in self._schemas_about(path):
            for own in (schema[key] for key in ("default", "const", "enum") if key in schema):
                if any(value == one or str(value) == str(one) for one in (own if isinstance(own, list) else [own])):
                    return True
        return False

    def requires(self, path: Path) -> bool:
        """Whether the argument that holds this path cannot be left out."""
        return bool(path) and any(path[0] in schema.get("required", ()) for schema in self.schemas_at(()))

    def _schemas_about(self, path: Path) -> list[Schema]:
        """The schemas of a value, after those of the lists that it is an item of."""
        if path and isinstance(path[-1], int):
            return [*self._schemas_about(path[:-1]), *self.schemas_at(path)]
        return self.schemas_at(path)

    def _expanded(self, schemas: Iterable[object]) -> list[Schema]:
        found: dict[int, Schema] = {}
        for _ in range(_DEEPEST):
            new = {id(schema): schema for schema in schemas if isinstance(schema, Mapping) and id(schema) not in found}
            found |= new
            schemas = [part for schema in new.values() for part in self._parts(schema)]
        return list(found.values())

    def _parts(self, schema: Schema) -> Iterator[object]:
        for key in _BRANCHES:
            yield from schema[key] if isinstance(schema.get(key), list) else ()
        if str(schema.get("$ref")).startswith("#/"):
            target: object = self.schema
            for key in schema["$ref"].split("/")[1:]:
                target = _member(target, key)
            yield target

    def _excuses(self, error: ValidationError) -> bool:
        """Whether the value is the schema's own default, or a null that stands for an optional argument."""
        path = tuple(error.absolute_path)
        if not path:
            return False
        if error.instance is None and isinstance(path[-1], str):
            return not any(path[-1] in schema.get("required", ()) for schema in self.schemas_at(path[:-1]))
        return any("default" in schema and schema["default"] == error.instance for schema in self.schemas_at(path))


def tools_of(definitions: Iterable[object]) -> dict[str, Tool]:
    """Read OpenAI's, Anthropic's and MCP's definitions, Python functions, pydantic models and LangChain's tools."""
    tools = {}
    for definition in definitions:
        described = definition if isinstance(definition, Mapping) else _described(definition)
        body = described.get("function", described.get("custom", described))
        if isinstance(body, Mapping) and (name := tool_name(described)):
            schema: object = next(
                (body[key] for key in ("parameters", "input_schema", "inputSchema") if body.get(key)), {}
            )
            with suppress(RecursionError):
                custom = described.get("type") == "custom" and not schema  # Anthropic's have a schema
                tools[name] = Tool(str(body.get("description") or ""), _standard(schema), custom)
    return tools


def _described(tool: Any) -> Schema:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    with suppress(ValueError):
        return convert_to_openai_tool(tool)
    return {}


def _standard(schema: object) -> dict[str, Any]:
    """Return a copy in today's JSON Schema. Tools also use Python's type names, OpenAPI, and older drafts."""
    if not isinstance(schema, Mapping):
        return {}
    new = {key: value for key, value in schema.items() if key not in ("type", "$schema", "$id")}
    new = {key: value for key, value in new.items() if value is not None or key in ("default", "const")}
    names = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    kinds = [_TYPES.get(str(name).partition("[")[0].partition(",")[0].lower()) if name else None for name in names]
    if kinds and all(kinds):
        new["type"] = list(dict.fromkeys([*kinds, *["null"] * bool(schema.get("nullable"))]))
    if isinstance(new.get("items"), list):
        new["prefixItems"] = new.pop("items")
    if kinds == ["array"] and isinstance(new.get("enum"), list) and not any(isinstance(v, list) for v in new["enum"]):
        new["items"] = _standard(new.get("items")) | {"enum": new.pop("enum")}
    for key, value in list(new.items()):
        if key in _ONE_SCHEMA and not isinstance(value, bool):
            new[key] = _standard(value)
        elif key in _NAMED_SCHEMAS and isinstance(value, Mapping):
            new[key] = {name: part if isinstance(part, bool) else _standard(part) for name, part in value.items()}
        elif key in (*_BRANCHES, "prefixItems") and isinstance(value, list):
            new[key] = list(map(_standard, value))
        elif key == "required" and isinstance(value, list | tuple):
            new[key] = list(dict.fromkeys(map(str, value)))
        elif key == "required" or (key.startswith("exclusiveM") and isinstance(value, bool)):
            del new[key]
    return new


def _validator(schema: Schema) -> Any:
    """Make a validator with bounded work, since a client's pattern or references could otherwise run for hours."""
    steps = iter(range(_MOST_STEPS))

    def pattern(_: object, expected: str, instance: object, __: object) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not regex.search(expected, instance, timeout=_PATTERN_SECONDS):
            yield ValidationError("no match")

    def reference(*arguments: Any) -> Any:
        if next(steps, None) is None:
            raise TimeoutError
        return Draft202012Validator.VALIDATORS["$ref"](*arguments)

    if not Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema):
        raise UnusableSchemaError
    keywords = {"pattern": pattern, "$ref": reference}
    bounded = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    return bounded(schema, registry=Registry())


def _cause(error: ValidationError) -> ValidationError:
    """Of alternatives that all failed, take the one that came closest. That null would do as well says little."""
    closest = best_match(part for part in error.context or () if part.validator_value != ["null"])
    return closest or error


def _violation(error: Any) -> Violation:
    path, rule, expected = tuple(error.absolute_path), str(error.validator), error.validator_value
    if rule == "required":
        return Violation((*path, next(key for key in expected if key not in error.instance)), None, "is missing")
    if rule == "additionalProperties":
        extra = next(key for key in error.instance if key not in error.schema.get("properties", ()))
        return Violation((*path, extra), None, "is not one of its parameters")
    if rule == "type":
        return Violation(path, error.instance, f"must be of the type {' or '.join(expected)}")
    if rule == "enum":
        return Violation(path, error.instance, f"must be one of {', '.join(map(str, expected))[:120]}")
    limit = f" of {str(expected)[:60]}" if isinstance(expected, str | int | float) else ""
    return Violation(path, error.instance, f"breaks the schema's {rule}{limit}")


def _member(holder: object, key: str) -> object:
    return holder.get(key) if isinstance(holder, Mapping) else None
