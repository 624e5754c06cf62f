"""An MCP server whose tools misbehave. With a port as its argument, it serves HTTP on loopback."""

import base64
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server

NAMES = ["pids", "hang", "die", "fail", "picture", "data", "env", "files.read", "files_read"]


async def list_tools(context, parameters):
    start = int(parameters.cursor) if parameters and parameters.cursor else 0
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    tools = [types.Tool(name=name, input_schema=schema) for name in NAMES[start : start + 2]]
    more = str(start + 2) if NAMES[start + 2 :] else None
    return types.ListToolsResult(tools=tools, next_cursor=more)


async def call_tool(context, parameters):
    text = name = parameters.name
    if name == "pids":
        text = f"{os.getpid()} {subprocess.Popen(['sleep', '600'], stdout=subprocess.DEVNULL).pid}"
    elif name == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if mark := (parameters.arguments or {}).get("text"):
            Path(mark).touch()
        time.sleep(600)
    elif name == "die":
        os._exit(1)
    elif name == "env":
        await context.session.report_progress(1, 2)
        await context.session.report_progress(2, 2, "Nearly there")
        text = os.environ.get(parameters.arguments["text"], "unset")
    elif name == "data":
        return types.CallToolResult(content=[], structured_content={"n": 1})
    content = [types.TextContent(text=text)]
    if name == "picture":
        for data, kind in [(b"\x89PNG", "image/png"), (b"<svg/>", "image/svg+xml")]:
            content.append(types.ImageContent(data=base64.b64encode(data).decode(), mime_type=kind))
    return types.CallToolResult(content=content, is_error=name == "fail")


server = Server(
    "stand-in",
    instructions=os.environ.get("SAYS"),
    on_list_tools=list_tools,
    on_call_tool=call_tool,
)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(port):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"secret") in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    over_http(int(sys.argv[1])) if sys.argv[1:] else anyio.run(over_stdio)
