"""Rewrites tools' schemas into a form that the model APIs take.

One schema that a provider refuses fails every request. The rewritten one is looser at worst, and
only the model sees it: arguments are still checked against the tool's own.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from turnkeeper.plugin import Tool
from turnkeeper.plugin.models.reply import Json

log = logging.getLogger(__name__)

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINATORS, "$ref", "$schema", "enum", "const", "not", "if", "then", "else")
_HOLD_SCHEMAS = (
    *_COMBINATORS,
    "items",
    "prefixItems",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
)
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
# A keyword whose value has another shape, as null has, is dropped.
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(_HOLD_SCHEMAS, (dict, bool)),
    **dict.fromkeys(_NAME_SCHEMAS, dict),
    **dict.fromkeys((*_COMBINATORS, "prefixItems", "required", "enum"), list),
    "items": (dict, bool, list),
    "type": (str, list),
    "$ref": str,
    "description": str,
}


def acceptable_tools(tools: Sequence[Tool]) -> list[Tool]:
    """`tools` with their schemas rewritten. One that is past mending is left out and logged."""
    accepted = []
    for tool in tools:
        try:
            whole = _mended(tool.schema, tool.schema)
            schema = _one_object(whole, whole)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            report_left_out(tool.name, f"its schema cannot be read ({error!r})")
        else:
            accepted.append(replace(tool, schema=schema))
    return accepted


@lru_cache(maxsize=1024)  # once, and not at every Step
def report_left_out(tool: str, cause: str) -> None:
    log.warning("The tool %s is not offered to the model: %s", tool, cause)


def _one_object(schema: Json, root: Json) -> Json:
    """A plain object with the properties of all the alternatives that `schema` offers."""
    if "$ref" in schema:
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        return _one_object(_target(schema["$ref"], root) | rest, root)
    if not _may_be_object(schema):
        raise ValueError("the arguments are not an object")
    offered = {name: [each] for name, each in (schema.get("properties") or {}).items()}
    required = list(schema.get("required") or ())
    for combinator in _COMBINATORS:
        parts = [_one_object(p, root) for p in schema.get(combinator, ()) if _may_be_object(p)]
        demands = all if combinator != "allOf" else any
        for part in parts:
            for name, each in part["properties"].items():
                if each not in offered.setdefault(name, []):
                    offered[name].append(each)
            for name in part.get("required", ()):
                if demands(name in other.get("required", ()) for other in parts):
                    required.append(name)
    plain = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    plain["type"] = "object"
    plain["properties"] = {n: s[0] if len(s) == 1 else {"anyOf": s} for n, s in offered.items()}
    return plain | {"required": list(dict.fromkeys(required))} if required else plain


def _may_be_object(schema: Json | bool) -> bool:
    return isinstance(schema, dict) and "object" in schema.get("type", "object")


def _mended(schema: Any, root: Json) -> Any:
    if isinstance(schema, list):
        return [_mended(each, root) for each in schema]
    if not isinstance(schema, dict):
        return schema
    mended: Json = {
        key: value for key, value in schema.items() if isinstance(value, _SHAPES.get(key, object))
    }
    if "$ref" in mended and not _leads_somewhere(schema["$ref"], root):
        del mended["$ref"]
    # The forms of older drafts, which servers that validate by 2020-12 refuse.
    if isinstance(schema.get("items"), list):
        mended["prefixItems"] = mended.pop("items")
    for key in "exclusiveMinimum", "exclusiveMaximum":
        if isinstance(schema.get(key), bool):
            del mended[key]
    if "array" in mended.get("type", ()):
        mended.setdefault("items", {})
    for key in mended.keys() & _HOLD_SCHEMAS:
        mended[key] = _mended(mended[key], root)
    for key in mended.keys() & _NAME_SCHEMAS:
        mended[key] = {name: _mended(each, root) for name, each in mended[key].items()}
    return mended


def _target(reference: str, root: Json) -> Any:
    """What a reference within the schema points at."""
    start, *path = reference.split("/")
    target: Any = {"#": root}[start]
    for step in path:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        target = target[int(step) if isinstance(target, list) else step]
    return target


def _leads_somewhere(reference: str, root: Json) -> bool:
    try:
        _target(reference, root)
    except (LookupError, ValueError):
        return False
    return not reference.startswith(tuple(f"#/{key}/" for key in _COMBINATORS))  # merged away
