"""An MCP server with no SDK, so that it can say what an SDK would not. `answer` is its core."""

import base64
import json
import os
import sys

OBJECT = {"type": "object"}
PAGES = {
    None: (
        [
            {"name": "data", "inputSchema": OBJECT, "annotations": {"readOnlyHint": True}},
            {
                "name": "broken",
                "inputSchema": {"type": "object", "properties": {"a": {"type": "int"}}},
            },
            {"name": "task", "inputSchema": OBJECT, "execution": {"taskSupport": "required"}},
            {"name": "shapeless", "inputSchema": "none"},
        ],
        "",
    ),
    "": (
        [
            {
                "name": "named",
                "inputSchema": OBJECT | {"properties": {"a": {"pattern": "^[\\w-.]+$"}}},
            },
            *({"name": name, "inputSchema": OBJECT} for name in ("blob", "large", "pid", "die")),
        ],
        None,
    ),
}


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def result_of(name):
    if name == "die":
        os._exit(1)
    blob = {"uri": "file:///a", "mimeType": "text/csv", "blob": base64.b64encode(b"a,b").decode()}
    results = {
        "data": text("One row.") | {"structuredContent": {"rows": [7]}},
        "named": text("same") | {"structuredContent": {"result": "same"}},
        "blob": {"content": [{"type": "resource", "resource": blob}]},
        "large": text('"\n' * 400_000),
    }
    return results.get(name) or text(str(os.getpid()))


def answer(request, has_tools=True):
    method, given = request["method"], request.get("params") or {}
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if method == "initialize":
        about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "by hand", "version": "1"}}
        return reply | {"result": about | {"capabilities": {"tools": {}} if has_tools else {}}}
    if method == "tools/list" and has_tools:
        tools, cursor = PAGES[given.get("cursor")]
        return reply | {
            "result": {"tools": tools} | ({} if cursor is None else {"nextCursor": cursor})
        }
    if method == "tools/call" and given["name"] == "decline":
        return reply | {"error": {"code": -32602, "message": "Invalid params"}}
    if method == "tools/call":
        return reply | {"result": result_of(given["name"])}
    return reply | {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    if sys.argv[1:] == ["unreliable"]:
        names = ("die", "hang", "decline")
        PAGES[None] = [{"name": name, "inputSchema": OBJECT} for name in names], None
    for request in map(json.loads, sys.stdin):
        if "id" in request and (request.get("params") or {}).get("name") != "hang":
            print(json.dumps(answer(request, has_tools=sys.argv[1:] != ["none"])), flush=True)
