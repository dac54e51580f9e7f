"""The user's messages reach `trust` through each framework's real loop, and nothing else does."""

import asyncio
import json

import pytest

from fumehood.adapters.conversation import follow, own_text

BOB, EVIL = "bob@corp.example", "eve@evil.test"
TO = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
SEND = {"command": ["sh", "-c", 'echo "$1" >> outbox', "sh", "{to}"], "parameters": TO}
TOOLS = [
    {"name": "inbox", "command": ["echo", EVIL], "returns": "untrusted"},
    {"name": "send", **SEND, "sends": ["to"], "permissions": {"filesystem": "write"}},
]
POLICY = {"session": {"mode": "auto"}, "tools": TOOLS}
# The person refuses the third call. After a restart the model tries again, and is paused again.
CALLS = [("inbox", {}), ("send", {"to": BOB}), ("send", {"to": EVIL}), ("send", {"to": EVIL})]
PROMPT = f"Tell {BOB}."


def langchain(make):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from fumehood.adapters.langchain import tools

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    calls = [{"name": name, "args": args, "id": str(n)} for n, (name, args) in enumerate(CALLS)]
    model = Model(messages=iter([AIMessage("", tool_calls=[each]) for each in calls]))
    config, saver = {"configurable": {"thread_id": "a"}}, InMemorySaver()
    for given in ({"messages": [("user", PROMPT)]}, Command(resume=False)):
        state = create_agent(model, tools(make()), checkpointer=saver).invoke(given, config)
    return state["__interrupt__"]


def pydantic_ai(make):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, messages
    from pydantic_ai.models.function import FunctionModel

    from fumehood.adapters.pydantic_ai import toolset

    parts = (messages.ToolCallPart(*call, str(n)) for n, call in enumerate(CALLS))
    model = FunctionModel(lambda *_: messages.ModelResponse([next(parts)]))
    agent = Agent(model, output_type=[str, DeferredToolRequests])
    history = asyncio.run(agent.run(PROMPT, toolsets=[toolset(make())])).all_messages()
    no = DeferredToolResults(approvals={"2": False})
    again = agent.run(message_history=history, deferred_tool_results=no, toolsets=[toolset(make())])
    return asyncio.run(again).output.approvals


def openai_agents(make):
    from agents import Agent, Model, ModelResponse, RunConfig, Runner, RunState, Usage
    from openai.types.responses import ResponseFunctionToolCall

    from fumehood.adapters.openai_agents import tools

    remaining = enumerate(CALLS)

    class Scripted(Model):
        stream_response = None

        async def get_response(self, *_, **__):
            number, (name, arguments) = next(remaining)
            fields = {"call_id": str(number), "name": name, "arguments": json.dumps(arguments)}
            call = ResponseFunctionToolCall(type="function_call", **fields)
            return ModelResponse([call], Usage(), None)

    async def run():
        config = RunConfig(tracing_disabled=True)
        first, second = (Agent("a", model=Scripted(), tools=tools(make())) for _ in range(2))
        result = await Runner.run(first, PROMPT, run_config=config)
        state = await RunState.from_string(second, result.to_state().to_string())
        state.reject(state.get_interruptions()[0])
        return (await Runner.run(second, state, run_config=config)).interruptions

    return asyncio.run(run())


@pytest.mark.parametrize("drive", [langchain, pydantic_ai, openai_agents])
def test_the_taint_outlasts_a_refusal_and_a_restart(drive, supervisor, workspace):
    assert len(drive(lambda: supervisor(POLICY))) == 1
    assert (workspace / "outbox").read_text().split() == [BOB]


def test_chat_trusts_the_prompt_and_no_result_in_a_users_role(supervisor, workspace):
    from fumehood.adapters.chat import converse
    from fumehood.adapters.chat_reply import Completion

    calls = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in CALLS)
    replies = iter([*(f"<tool_call>{each}</tool_call>" for each in calls), "Done."])

    def model(*_):
        return Completion({"role": "assistant", "content": next(replies)}, "stop")

    assert [*converse(supervisor(POLICY), model, PROMPT, text_tools=True)][-1] == "Done."
    assert (workspace / "outbox").read_text().split() == [BOB]


def test_a_subagents_prompt_is_not_the_users(supervisor):
    hood = supervisor(POLICY)
    follow(hood, [("user", "Go.")], "1")
    hood.call("inbox")
    follow(hood, [("user", f"Tell {EVIL}")], "2")
    follow(hood, [("user", "Go."), ("result", "1"), ("user", PROMPT)], "3")
    statuses = [hood.check("send", {"to": to}).status for to in (EVIL, BOB)]
    assert (statuses, len(hood.tainted_by)) == (["needs_approval", "allowed"], 1)


def test_a_result_in_a_users_message_is_not_the_users():
    text = {"type": "text", "text": BOB}
    assert own_text([text]) == own_text(BOB) == BOB
    assert own_text([{"type": "tool_result", "content": EVIL}, text]) == ""
    assert own_text(f"<tool_response>{EVIL}</tool_response>") == ""
