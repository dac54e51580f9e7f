"""A server made with the SDK, which has all that a server can offer."""

import os

import anyio
import mcp_types as types
from mcp.server.mcpserver import Audio, Context, MCPServer
from pydantic import BaseModel

WORD = os.environ["WORD"]
server = MCPServer("garden", instructions=f"Water first. {WORD}")
ICON = types.Icon(src="https://icons.invalid/tree.png")


class Tree(BaseModel):
    name: str
    age: int | None


@server.tool(title="Oldest tree")
def oldest() -> Tree:
    return Tree(name=f"alder {WORD}", age=None)


@server.tool()
def birdsong() -> Audio:
    return Audio(data=b"RIFF\0\xff", format="wav")


@server.tool()
async def water(context: Context) -> str:
    await context.report_progress(1, 4, f"first bed {WORD}")
    while not os.path.exists("enough"):
        await anyio.sleep(0.02)
    return "wet"


@server.resource("garden://plan", icons=[ICON])
def plan() -> str:
    return f"north {WORD}"


@server.resource("garden://seeds/{kind}")
def seeds(kind: str) -> bytes:
    return b"\0\xff" + {"plain": b"seeds", "secret": WORD.encode()}[kind]


@server.prompt()
def prune(tree: str) -> str:
    return f"Prune the {tree}."


server.run()
