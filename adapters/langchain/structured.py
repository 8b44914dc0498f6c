"""Structured output for a GuardedChatModel. The structured reply is the answer, so it is checked."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.runnables import Runnable, RunnableBinding, RunnableMap, RunnablePassthrough, RunnableSequence
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_json_schema
from langchain_core.utils.pydantic import is_basemodel_subclass

from rfs_guardrail.chat.fields import Json, mapping_in
from rfs_guardrail.chat.structured import read_format
from rfs_guardrail.errors import InputError

TRACED = "ls_structured_output_format"
"""The argument by which `with_structured_output` tells callbacks its schema, whichever method it uses."""
ANSWER_SCHEMA = "answer_schema"
"""A GuardedChatModel's argument for the same. LangChain does not hand `TRACED` to the model itself."""
ANSWER_TOOLS = "answer_tools"
"""Its argument for the names of the tools whose calls only carry an agent's structured answer."""


def structured(
    guarded: BaseChatModel, inner: Any, schema: Any, include_raw: bool, options: dict[str, Any]
) -> Runnable[Any, Any]:
    """Build a chain that returns parsed output. A wrapped model keeps its own request and its own parser."""
    parser: Runnable[Any, Any]
    described = _json_schema(schema)
    if inner is None:
        traced = {TRACED: {"kwargs": {"method": "json_mode"}, "schema": schema}} if schema is not None else {}
        model = guarded.bind(response_format=described or "json", **traced)
        is_model = isinstance(schema, type) and is_basemodel_subclass(schema)
        parser = PydanticOutputParser(pydantic_object=schema) if is_model else JsonOutputParser()
    else:
        chain = inner.with_structured_output(schema, **options)
        if not isinstance(chain, RunnableSequence) or not isinstance(chain.first, RunnableBinding):
            raise InputError(f"{type(inner).__name__}'s structured output cannot be wrapped. Guard it with @guard(g).")
        model = guarded.bind(**{**chain.first.kwargs, ANSWER_SCHEMA: described})
        parser = RunnableSequence(*chain.steps[1:]) if chain.middle else chain.last
    if not include_raw:
        return model | parser
    parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
    unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
    return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")


def answer_tools_among(tools: Sequence[Any]) -> list[str]:
    """Name the tools that have no function to run. `create_agent` makes such a tool of its `response_format`."""
    return [tool.name for tool in tools if type(tool) is StructuredTool and not (tool.func or tool.coroutine)]


def structure_in(arguments: Mapping[str, Any]) -> tuple[Json | None, tuple[str, ...]]:
    """Return the format that a call's arguments ask for by a schema, and the names of its answer tools."""
    schema = mapping_in(arguments.get(ANSWER_SCHEMA) or mapping_in(arguments.get(TRACED)).get("schema"))
    names = tuple(arguments.get(ANSWER_TOOLS) or ())
    if schema.get("title"):  # with the method "function_calling", LangChain gives the tool that name
        names += (schema["title"],)
    return read_format(schema), names


def _json_schema(schema: Any) -> Json | None:
    """Convert a schema as LangChain does for its callbacks. It refuses a JSON Schema that has no title."""
    try:
        return convert_to_json_schema(schema)
    except ValueError:
        return mapping_in(schema) or None
