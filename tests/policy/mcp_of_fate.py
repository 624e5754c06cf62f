"""An MCP server for the random agents. Each call says how it is to end."""

import json
import os
import sys

NAMES = ["t0", "t1", "t2", "t3", "t4"]


def schema_of(name):
    """It takes arguments that it does not name, as the tools of most servers do."""
    properties = {
        "ticket": {"type": "integer"},
        "size": {"type": "integer"},
        "word": {"type": "string"},
    }
    properties |= {"key": {"type": "string"}} if name in NAMES[:3] else {}
    return {"type": "object", "properties": properties, "required": list(properties)}


def result_of(method, given):
    if method == "initialize":
        about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "fate", "version": "1"}}
        return about | {"capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": schema_of(name)} for name in NAMES]}
    if (fate := given["arguments"]["fate"]) == "unknown":
        os._exit(1)
    text = "It broke: found." if fate == "failed" else json.dumps(given["arguments"]["result"])
    return {"content": [{"type": "text", "text": text}], "isError": fate == "failed"}


if __name__ == "__main__":
    for request in (each for each in map(json.loads, sys.stdin) if "id" in each):
        reply = {"error": {"code": -32601, "message": "Method not found"}}
        if request["method"] in ("initialize", "tools/list", "tools/call"):
            reply = {"result": result_of(request["method"], request.get("params"))}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
