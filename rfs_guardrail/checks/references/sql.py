"""Sets the tables and columns of an SQL statement against the schema that the writer was given."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import References
from rfs_guardrail.errors import MissingExtraError

if TYPE_CHECKING:
    from sqlglot import exp

Schema = dict[str, set[str]]
"""The columns of each table, in lower case. A table whose columns are not told has none."""

_NAME = r"(?:[`\"\[]?\w{1,64}[`\"\]]?\.){0,2}(?:[`\"\[](?P<quoted>[\w ]{1,64})[`\"\]]|(?P<plain>\w{1,64}))"
_DEFINITION = re.compile(
    r"(?:(?P<sql>\bcreate (?:\w+ ){0,3}?(?:table|view) (?:if not exists )?)"
    r"|(?:^[ \t*#-]{0,8}|(?<=[:;,.] )|(?<=\) and )|(?<=\btable )|(?<=\btables ))(?:table:? )?\**)"
    rf"{_NAME}\**(?:\s{{0,8}}\(|(?(sql) as\b|"
    rf"(?:(?::| has| with|,?\s{{1,8}}-? ?)\s?columns:?|:)[ ]?(?P<listed>[^\n]{{3,2000}})))",
    re.IGNORECASE | re.MULTILINE,
)
_ADDED = re.compile(rf"\balter table {_NAME}\s+(?P<change>[^;]{{1,2000}})", re.IGNORECASE)
_COLUMN = re.compile(r"\s*(?:and )?(?:[`\"\[]([^`\"\]]+)[`\"\]]|(\w+))")
_WORD = re.compile(r"\w+")
_ANNOUNCEMENT = re.compile(r"\b(?:tables?|schemas?|columns)\b", re.IGNORECASE)
_COMMENT = re.compile(r"--[^\n]*|'[^'\n]*'")
STATEMENT = re.compile(
    r"select\s|with\s+(?:recursive\s+)?\w+\s*(?:\(|as\b)|insert\s+into\s|update\s+\S+(?:\s+\w+){0,2}\s+set\s|delete\s+from\s",
    re.IGNORECASE,
)
_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "bigquery")
_BUILT_IN_COLUMNS = {"rowid", "oid", "ctid", "rownum", "sysdate"}
_UNITS_OF_TIME = {"minute", "hour", "day", "week", "month", "quarter", "year"}
_LONGEST_STATEMENT = 10_000  # characters
_LONGEST_DEFINITION, _LONGEST_SKETCH = 20_000, 2_000
_MOST_TABLES = 1_000
NO_PARSER = f"its SQL was not held to the schema. {MissingExtraError('sqlglot', 'sql')}"
_UNREADABLE = "its SQL is too long or could not be parsed, so it was not held to the schema. Give an examiner."
_UNTOLD = "its SQL uses a table whose columns were not given. Give the whole schema, or an examiner."


class _Lack(NamedTuple):
    """A name in a statement that the schema lacks."""

    name: exp.Expr
    sentence: str


def check_sql(statement: str, chat: Conversation, written: str = "") -> References:
    """Check one statement. What is `written` around it may create more tables. With no schema, nothing is found."""
    found, span = References(), (0, len(statement))
    schema, is_announced = _schema_in(chat.text)
    if not is_announced and schema.keys().isdisjoint(_WORD.findall(statement.lower())):
        return found
    if find_spec("sqlglot") is None:
        found.undecided.append((span, NO_PARSER))
        return found

    schema = _with_changes(schema, written)
    readings = []
    for tree in _trees(statement):
        readings.append(_Statement(tree, schema, chat))
        if not readings[-1].lacks:  # one dialect takes for a column what another knows as a keyword
            break
    if not readings:
        found.undecided.append((span, _UNREADABLE))
        return found
    best = min(readings, key=lambda reading: len(reading.lacks))
    for name, sentence in best.lacks:
        start, end = name.meta.get("start", 0), name.meta.get("end", len(statement) - 1) + 1
        found.findings.append(Finding(start, end, "not_in_schema", sentence))
    if best.is_open:
        found.undecided.append((span, _UNTOLD))
    else:
        found.checked.append((span, "sql"))
    return found


def _with_changes(schema: Schema, script: str) -> Schema:
    """Add the tables that a script creates, and the columns that it adds."""
    changed = dict(schema)
    if "create " in script.lower():
        changed |= _tables_in(script)[0]
    for change in _ADDED.finditer(script):
        name = (change["quoted"] or change["plain"]).lower()
        if changed.get(name):
            changed[name] = changed[name] | set(_WORD.findall(change["change"].lower()))
    return changed


def _trees(statement: str) -> Iterator[exp.Expr]:
    import sqlglot

    for dialect in _DIALECTS if len(statement) <= _LONGEST_STATEMENT else ():
        try:
            yield sqlglot.parse_one(statement, dialect=dialect)
        except (sqlglot.errors.SqlglotError, RecursionError):
            continue


class _Statement:
    """A parsed statement beside a schema. A column may belong to any table that the statement reads."""

    def __init__(self, tree: exp.Expr, schema: Schema, chat: Conversation) -> None:
        from sqlglot import exp

        self._schema = schema
        self.lacks: list[_Lack] = []
        self.is_open = False
        """Whether it reads something whose columns are not known."""
        self._tables: dict[str, set[str]] = {}
        """The tables that each name or alias may stand for."""
        derived = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        for table in tree.find_all(exp.Table):
            name = table.name.lower()
            if name in derived:
                continue
            if schema.get(name):
                self._tables.setdefault(table.alias_or_name.lower(), set()).add(name)
            elif not name or name in schema or _is_known_elsewhere(name, table.db.lower(), chat):
                self.is_open = True
            else:
                self.lacks.append(_Lack(table.this, _sentence("table", table.name, "the schema", set(schema))))
        if not self.lacks:
            self._check_columns(tree)

    def _check_columns(self, tree: exp.Expr) -> None:
        from sqlglot import exp

        everywhere = set().union(*self._tables.values())
        aliases = list(tree.find_all(exp.Alias))
        named = {one.name.lower() for alias in tree.find_all(exp.TableAlias) for one in [alias, *alias.columns]}
        for column in tree.find_all(exp.Column):
            name, owner = column.name.lower(), self._tables.get(column.table.lower())
            if column.is_star or not isinstance(column.this, exp.Identifier):
                continue
            around = column.find_ancestor(exp.Alias)  # "SUM(amount) AS amount" does not make the column exist
            is_defined = name in named or any(one.alias.lower() == name and one is not around for one in aliases)
            is_a_string = column.this.quoted and not column.table and column.arg_key != "this"
            is_a_string = is_a_string and isinstance(column.parent, exp.Predicate)  # as SQLite allows
            is_a_unit = name in _UNITS_OF_TIME and isinstance(column.parent, exp.Anonymous)
            is_built_in = name in _BUILT_IN_COLUMNS or is_a_unit
            if owner and not is_built_in:
                self._look_up(column.this, owner)
            elif everywhere and not (self.is_open or is_defined or is_a_string or is_built_in):
                self._look_up(column.this, everywhere)
        for target in tree.find_all(exp.Schema):  # the columns of an INSERT
            for identifier in target.expressions if self._schema.get(target.this.name.lower()) else ():
                self._look_up(identifier, {target.this.name.lower()})

    def _look_up(self, identifier: exp.Expr, tables: set[str]) -> None:
        columns = set().union(*(self._schema[table] for table in tables))
        if identifier.name.lower() not in columns:
            place = " or ".join(map(quoted, sorted(tables)))
            self.lacks.append(_Lack(identifier, _sentence("column", identifier.name, f"the table {place}", columns)))


def _sentence(sort: str, name: str, place: str, known: set[str]) -> str:
    closest = "".join(f"; it has {quoted(one)}" for one in get_close_matches(name.lower(), sorted(known), 1))
    return f"Its SQL uses the {sort} {quoted(name)}, which is not in {place}{closest}."


def _is_known_elsewhere(name: str, database: str, chat: Conversation) -> bool:
    """Say whether a table is the database's own, a placeholder, or one that is named without its columns."""
    if name.startswith(("sqlite_", "pg_", "your_", "my_")) or name in ("dual", "table_name"):
        return True
    if database in ("information_schema", "pg_catalog", "sys"):
        return True
    table = rf"[`\"']?{re.escape(name)}[`\"']?"
    named = rf"\b(?:references|tables?:?) (?:\w+, ){{0,50}}{table}(?!\w)|(?<!\w){table} table\b"
    if re.search(named, chat.text, re.IGNORECASE):
        return True
    lists = [result.lower() for result in chat.results if "(" not in result.strip()[2:] or "',)" in result]
    return any(name in _WORD.findall(result) for result in lists if "error" not in result)


@lru_cache(maxsize=1)
def _schema_in(text: str) -> tuple[Schema, bool]:
    text = text.replace("\\n", "\n").replace("\\t", " ").replace('\\"', '"')  # it may stand in a JSON string
    tables, is_announced = _tables_in(text)
    return _with_changes(tables, text), is_announced


def _tables_in(text: str) -> tuple[Schema, bool]:
    """Read CREATE TABLE statements, or else short forms such as "orders(id, total)". No SQL parser is needed.

    Also say whether the text calls them tables, since a short form looks like the call of a function.
    """
    declared: Schema = {}
    sketched: Schema = {}
    position, is_announced = 0, False
    for _ in range(_MOST_TABLES):
        match = _DEFINITION.search(text, position)
        if match is None:
            break
        name, columns = (match["quoted"] or match["plain"]).lower(), _columns_of(match)
        position = match.start("listed") if match["listed"] else match.end()
        if match["sql"]:
            declared.setdefault(name, set()).update(columns)
        elif len(columns) > 1 and not _ANNOUNCEMENT.fullmatch(name):
            sketched.setdefault(name, set()).update(() if "etc" in columns else columns)
            is_announced = is_announced or bool(_ANNOUNCEMENT.search(text, max(match.start() - 80, 0), position))
    return declared or sketched, is_announced or bool(declared)


def _columns_of(definition: re.Match[str]) -> set[str]:
    items = []
    if definition["listed"]:
        opening = definition[0].removesuffix(definition["listed"]).lower()
        if "table" in opening or "columns" in opening:
            items = _items(f"{definition['listed']})")
    elif definition[0].endswith("("):
        size = _LONGEST_DEFINITION if definition["sql"] else _LONGEST_SKETCH
        items = _items(definition.string[definition.end() : definition.end() + size])
    columns = (_COLUMN.match(item.replace("...", "etc")) for item in items)
    return {(column[1] or column[2]).lower() for column in columns if column}


def _items(text: str) -> list[str]:
    """Cut a list at its own commas, up to the bracket that closes it. There are no items if none does."""
    text = _COMMENT.sub("", text)
    items, depth, start = [], 0, 0
    for sign in re.finditer(r"[(),]", text):
        if depth == 0 and sign[0] != "(":
            items.append(text[start : sign.start()])
            start = sign.end()
        depth += {"(": 1, ")": -1}.get(sign[0], 0)
        if depth < 0:
            return items
    return []
