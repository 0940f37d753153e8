"""`agent_tools.py CALLS (URL TOKEN | COMMAND...)`: calls MCP tools with the official client.

CALLS is a JSON list of [tool, arguments]. It prints the tools and each reply as JSON.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


async def main(calls: str, first: str, *rest: str) -> None:
    if first.startswith("http"):
        http = httpx2.AsyncClient(headers={"authorization": f"Bearer {rest[0]}"}, timeout=120)
        server = streamable_http_client(first, http_client=http)
    else:
        server = StdioServerParameters(command=first, args=list(rest))
    async with Client(server) as client:
        tools = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
        replies = []
        for name, arguments in json.loads(calls):
            result = await client.call_tool(name, arguments)
            replies.append(("error: " if result.is_error else "") + result.content[0].text)
    print(json.dumps({"tools": tools, "replies": replies}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
