"""Each framework's own agent loop, around a scripted model.

A driver makes one call, and gives what the model was told. With `answer`, a second supervisor and
a second agent resume the paused run from its saved form, after `meanwhile` has been called.
"""

import asyncio
import json


def langchain(make, name, arguments, *, sandbox=False, answer=None, meanwhile=lambda: None):
    from deepagents import create_deep_agent
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from fumehood.adapters.langchain import FumehoodSandbox, tools

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    call = {"name": name, "args": arguments, "id": "1"}
    model = Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Done.")]))
    config, saver = {"configurable": {"thread_id": "a"}}, InMemorySaver()

    def agent():
        if sandbox:
            return create_deep_agent(model, backend=FumehoodSandbox(make()))
        return create_agent(model, tools(make()), checkpointer=saver)

    state = agent().invoke({"messages": [("user", "Go.")]}, config)
    if answer is not None:
        assert name in state["__interrupt__"][0].value["text"]
        meanwhile()
        state = asyncio.run(agent().ainvoke(Command(resume=answer), config))
    return str(state["messages"][-2].content)


def pydantic_ai(make, name, arguments, *, sandbox=False, answer=None, meanwhile=lambda: None):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, messages
    from pydantic_ai.models.function import FunctionModel

    from fumehood.adapters.pydantic_ai import FumehoodWorkspace, toolset

    def model(history, _):
        is_first = len(history) == 1
        part = (
            messages.ToolCallPart(name, arguments, "1") if is_first else messages.TextPart("Done.")
        )
        return messages.ModelResponse([part])

    async def execute(context: RunContext, command: str):
        return str(await context.workspace.run(command, shell=True))

    def run(*prompt, **more):
        agent = Agent(
            FunctionModel(model), output_type=[str, DeferredToolRequests], tools=[execute]
        )
        hood = make()
        more |= {"workspace": FumehoodWorkspace(hood)} if sandbox else {"toolsets": [toolset(hood)]}
        return asyncio.run(agent.run(*prompt, **more))

    result = run("Go.")
    if answer is not None:
        assert name in result.output.metadata["1"]["text"]
        meanwhile()
        history = messages.ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
        answers = DeferredToolResults(approvals={"1": answer})
        result = run(message_history=history, deferred_tool_results=answers)
    return str(result.all_messages()[-2].parts[0].content)


def openai_agents(make, name, arguments, *, sandbox=False, answer=None, meanwhile=lambda: None):
    from agents import Agent, Model, ModelResponse, RunConfig, Runner, RunState, Usage
    from agents.sandbox import SandboxAgent, SandboxRunConfig
    from openai.types import responses

    from fumehood.adapters.openai_agents import FumehoodSandboxClient, tools

    if sandbox:
        name, arguments = "exec_command", {"cmd": arguments["command"], "yield_time_ms": 100_000}
    told = []

    class Scripted(Model):
        stream_response = None

        async def get_response(self, system_instructions, input, *_, **__):
            told.extend(each["output"] for each in input if "output" in each)
            words = responses.ResponseOutputText(type="output_text", text="Done.", annotations=[])
            item = responses.ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=[words]
            )
            if not told:
                item = responses.ResponseFunctionToolCall(
                    type="function_call", call_id="1", name=name, arguments=json.dumps(arguments)
                )
            return ModelResponse([item], Usage(), None)

    async def run():
        config = RunConfig(tracing_disabled=True)
        if sandbox:
            config.sandbox = SandboxRunConfig(client=FumehoodSandboxClient(make()))
            return await Runner.run(SandboxAgent("a", model=Scripted()), "Go.", run_config=config)
        result = await Runner.run(
            Agent("a", model=Scripted(), tools=tools(make())), "Go.", run_config=config
        )
        if answer is not None:
            meanwhile()
            agent = Agent("a", model=Scripted(), tools=tools(make()))
            state = await RunState.from_string(agent, result.to_state().to_string())
            (state.approve if answer else state.reject)(state.get_interruptions()[0])
            await Runner.run(agent, state, run_config=config)
        return None

    asyncio.run(run())
    return str(told[0])


def smolagents_model(*replies):
    from smolagents import ChatMessage, Model

    class Scripted(Model):
        def generate(self, messages, **_):
            self.told = messages[-1].content[0]["text"]
            return ChatMessage("assistant", next(remaining))

    remaining = iter(replies)
    return Scripted()


def smolagents(make, name, arguments, *, sandbox=False):
    from smolagents import CodeAgent, ToolCallingAgent

    from fumehood.adapters.smolagents import FumehoodExecutor, tools

    if sandbox:
        code = f"import os; os.system({arguments['command']!r})"
        model = smolagents_model(f"<code>{code}</code>", "<code>final_answer(1)</code>")
        agent = CodeAgent([], model, executor=FumehoodExecutor(make()), verbosity_level=-1)
    else:
        calls = [(name, arguments), ("final_answer", {"answer": 1})]
        model = smolagents_model(*(json.dumps({"name": n, "arguments": a}) for n, a in calls))
        agent = ToolCallingAgent(tools(make()), model, verbosity_level=-1)
    assert str(agent.run("Go.")) == "1"
    return model.told
