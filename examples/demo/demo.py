"""Plays an agent: checks a change to examples/shop through the official MCP client.

scripts/demo sets up what this needs, and runs it.
"""

import argparse
import asyncio
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import ElicitResult, TextContent

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parent / "shop"


class Agent:
    """Calls tools, and shows what comes back."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.surprises: list[str] = []

    async def call(self, tool: str, *, fails: bool | None = False, **inputs: object) -> dict[str, Any]:
        """Gives the tool's report. `fails` is what the story expects, if anything."""
        print(f"\n> {tool} {json.dumps(inputs) if inputs else ''}".rstrip())
        result = await self.client.call_tool(tool, inputs)
        envelope = result.structured_content or {}
        report: dict[str, Any] = envelope.get("data", {})
        if report:
            print(json.dumps(report, indent=2 if result.is_error else None))
        elif envelope:
            print(envelope["stderr"].rstrip())
        else:
            print(*(part.text for part in result.content if isinstance(part, TextContent)))
        if fails is not None and bool(result.is_error) != fails:
            self.surprises.append(tool)
        return report


def say(text: str) -> None:
    print(f"\n# {text}")


async def check_a_change(agent: Agent, project: Path, is_short: bool) -> None:
    status = await agent.call("status")
    await agent.call("deploy")
    if not status.get("pods_can_run"):
        say(f"Pods cannot run here: {status.get('why_no_pods')}. Going on without them.")
        await agent.call("verify", fails=True)
        return
    await agent.call("verify")

    source = project / "web" / "serve.sh"
    working = source.read_text()
    say("Breaking the source: the server is told to serve /app/pagse, not /app/pages.")
    source.write_text(working.replace("/pages", "/pagse"))
    say("What runs is no longer what the files say, so there is no pass.")
    await agent.call("verify", fails=True)
    await agent.call("deploy", fails=True, verify=True)

    say("The log line names the typo. Fixing it.")
    source.write_text(working)
    await agent.call("deploy", verify=True)
    if not is_short:
        await lose_data_and_get_it_back(agent, project)


async def lose_data_and_get_it_back(agent: Agent, project: Path) -> None:
    async def expect_orders(expected: str) -> None:
        answer = await agent.call("request", target="orders", path="/data/orders")
        if answer.get("body") != expected:
            agent.surprises.append("request")

    say("Adding a service that keeps orders on a volume, and placing an order.")
    config = project / "xianyun.yaml"
    deployer = "deployers:\n  orders: {manifests: [orders], namespace: shop}\n"
    config.write_text(config.read_text().replace("deployers:\n", deployer))
    (project / "orders").mkdir()
    shutil.copy(HERE / "orders.yaml", project / "orders")
    await agent.call("deploy")
    await agent.call("request", target="orders", path="/cgi-bin/order", body="one teapot")
    await expect_orders("one teapot")

    say("A new migration empties the orders. No review of its manifest could tell.")
    shutil.copy(HERE / "cleanup.yaml", project / "orders")
    deployed = await agent.call("deploy")
    await expect_orders("")

    say("That deploy saved a checkpoint first, as every change does. Going back to it.")
    await agent.call("checkpoint_restore", checkpoint=deployed.get("checkpoint"))
    await expect_orders("one teapot")


async def play(
    server: Path, project: Path, state: Path, given_answer: str | None, is_short: bool
) -> list[str]:
    """Gives the calls that did not end as expected."""

    async def ask_the_person(context: object, params: Any) -> ElicitResult:
        print(f"\n{params.message}\n\nGo ahead? [y/N] ", end="", flush=True)
        if given_answer is None:
            answer = await asyncio.to_thread(sys.stdin.readline)
        else:
            answer = given_answer
            print(answer)
        if answer.strip().lower() in ("y", "yes"):
            return ElicitResult(action="accept", content={"confirm": True})
        return ElicitResult(action="decline")

    environment = {
        **os.environ,
        "XIANYUN_HOME": str(state),
        "XIANYUN_CONFIG": str(project / "xianyun.yaml"),
    }
    transport = stdio_client(StdioServerParameters(command=str(server), cwd=project, env=environment))
    async with Client(transport, elicitation_callback=ask_the_person) as client:
        agent = Agent(client)
        say("Starting Kubernetes. The first run fetches its programs, which takes a while.")
        await agent.call("up")
        if not agent.surprises:
            await check_a_change(agent, project, is_short)
        say("Nothing so far needed a person. Deleting the cluster does.")
        await agent.call("destroy", fails=None)
        await agent.call("status")
        return agent.surprises


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description="Runs the whole loop on an example.")
    parser.add_argument("--server", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--answer", choices=["yes", "no"], help="answer the question about `destroy` for you")
    parser.add_argument("--short", action="store_true", help="leave out losing data and restoring it")
    arguments = parser.parse_args()
    if arguments.answer is None and not sys.stdin.isatty():
        parser.error("there is no terminal to ask at; pass --answer yes or --answer no")

    server = arguments.server.resolve()
    folder = Path(tempfile.mkdtemp(prefix="xianyun-demo-"))
    project, state = folder / "shop", folder / "state"
    shutil.copytree(EXAMPLE, project)
    try:
        surprises = asyncio.run(play(server, project, state, arguments.answer, arguments.short))
    except KeyboardInterrupt:
        return 130
    finally:
        if (state / "clusters" / "shop").exists():
            config = str(project / "xianyun.yaml")
            destroy = shlex.join(
                ["env", f"XIANYUN_HOME={state}", str(server), "--config", config, "destroy", "--yes"]
            )
            say(f"The cluster is still there. To remove it:\n{destroy} && rm -r {shlex.quote(str(folder))}")
        else:
            shutil.rmtree(folder)
    if surprises:
        say(f"These calls did not end as expected: {', '.join(surprises)}")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
