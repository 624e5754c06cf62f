"""An MCP tool's schema and result, in the forms that a `Tool` has."""

from __future__ import annotations

import base64
import json
import re
from contextlib import suppress
from typing import Any

from statemachine_agent import Image, ToolError

_TEXT_TYPE = re.compile("^text/|json|xml|yaml|javascript|toml|sql|x-sh")


def without_odd_patterns(schema: Any) -> Any:
    """The schema, less each pattern that cannot be compiled here. The server still checks those."""
    if isinstance(schema, list):
        return list(map(without_odd_patterns, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {name: without_odd_patterns(each) for name, each in schema.items()}
    if isinstance(pattern := kept.get("pattern"), str) and not _compiles(pattern):
        del kept["pattern"]
        kept["description"] = f"{kept.get('description', '')} It must match {pattern}".strip()
    if isinstance(keyed := kept.get("patternProperties"), dict) and not all(map(_compiles, keyed)):
        del kept["patternProperties"]
        kept.pop("additionalProperties", None)
    return kept


def _compiles(pattern: str) -> bool:
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True


def output_of(result: Any) -> object:
    """Convert an MCP result to text, or to a list if it has images. An error raises `ToolError`."""
    parts = [_part(each) for each in result.content]
    data = result.structured_content
    if data is not None and not _is_said(data, [part for part in parts if isinstance(part, str)]):
        parts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise ToolError(text or "The tool failed.")
    return parts if any(isinstance(part, Image) for part in parts) else text


def _is_said(data: Any, texts: list[str]) -> bool:
    """Whether the text has the structured data already. Servers wrap a plain value in one field."""
    inner = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    values = [_decoded(each) for each in texts]
    if isinstance(inner, list) and any(
        isinstance(e, dict) and {"mimeType", "data"} <= {*e} for e in inner
    ):
        return True  # It repeats the images.
    forms = [*values, *texts, values, texts, "\n".join(texts)] if texts else []
    return data in forms or inner in forms


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(content: Any) -> str | Image:
    """Convert one piece of MCP content to text or an image, or else to a note that describes it."""
    inner = getattr(content, "resource", content)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    with suppress(ValueError):
        return Image(base64.b64decode(getattr(inner, "data", None) or getattr(inner, "blob", "")))
    if hasattr(inner, "blob") and _TEXT_TYPE.search(inner.mime_type or "text/plain"):
        with suppress(ValueError):
            if "\0" not in (text := base64.b64decode(inner.blob).decode("utf-8-sig")):
                return text
    about = (getattr(inner, name, None) for name in ("mime_type", "uri", "description"))
    return f"[{content.type}, not shown: {', '.join(map(str, filter(None, about)))}]"
