"""Drives the official Python client, 2.x or 1.x. testbed/src/real_clients.rs describes the lines."""

import asyncio
import json
import ssl
import sys
from contextlib import AsyncExitStack
from importlib import import_module
from importlib.metadata import version
from typing import Any

import mcp
from jsonschema import Draft202012Validator
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

CURRENT = not version("mcp").startswith("1.")


def say(message: dict[str, Any]) -> None:
    print(json.dumps(message), flush=True)


def as_sent(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def open_transport(plan: dict[str, Any], stack: AsyncExitStack) -> Any:
    if "stdio" in plan:
        return stdio_client(mcp.StdioServerParameters(**plan["stdio"]))
    http = plan["http"]
    client = import_module("httpx2" if CURRENT else "httpx").AsyncClient(
        headers={"Authorization": f"Bearer {http['bearer']}"},
        verify=ssl.create_default_context(cafile=http["ca_file"]),
        timeout=120,
        trust_env=False,
    )
    await stack.enter_async_context(client)
    return streamable_http_client(http["url"], http_client=client)


async def main() -> None:
    plan = json.loads(sys.stdin.readline())
    call: dict[str, Any] = {}
    questions: list[str] = []

    async def answer(_context: Any, params: Any) -> ElicitResult:
        questions.append(params.message)
        return ElicitResult(**call["answer"])

    callback = answer if plan["elicitation"] else None
    async with AsyncExitStack() as stack:
        transport = await open_transport(plan, stack)
        if CURRENT:
            client = mcp.Client(transport, elicitation_callback=callback)
            await stack.enter_async_context(client)
            protocol = client.protocol_version
        else:
            read, write, *_ = await stack.enter_async_context(transport)
            client = mcp.ClientSession(read, write, elicitation_callback=callback)
            await stack.enter_async_context(client)
            protocol = (await client.initialize()).protocolVersion
        tools = as_sent(await client.list_tools())["tools"]
        for tool in tools:
            Draft202012Validator.check_schema(tool["inputSchema"])
            Draft202012Validator.check_schema(tool["outputSchema"])
        say({"protocol": protocol, "tools": tools})

        while line := await asyncio.to_thread(sys.stdin.readline):
            call = json.loads(line)
            questions.clear()
            result = await client.call_tool(call["tool"], call["arguments"])
            say({"questions": questions, "result": as_sent(result)})


asyncio.run(main())
