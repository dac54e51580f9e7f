"""The loop: ask the model, hand its calls to the supervisor, and tell it what came of them."""

from collections.abc import Callable, Iterator
from typing import Any

from fumehood import Proposal, Result, Supervisor, parse_proposals
from fumehood.adapters.chat_reply import Completion, Stop

Message = dict[str, Any]
# A function from the conversation so far and the tools' definitions to a reply. It may raise Stop.
Model = Callable[[list[Message], list[Any]], Completion]

# This limit bounds the work that one step can hold.
MAX_CALLS = 100
# This prompt has no sample call, because small models would copy it word for word.
_TEXT_TOOLS = """You have these tools:
{tools}
To use one, reply with its name and its arguments, as JSON between these tags:
<tool_call>{{"name": ..., "arguments": {{...}}}}</tool_call>
Its result will come in the next message. When the work is done, answer in plain words."""


def converse(
    hood: Supervisor,
    model: Model,
    prompt: str,
    *,
    system: str | None = None,
    text_tools: bool = False,
    max_steps: int | None = None,
    next_prompt: Callable[[], str | None] = lambda: None,
) -> Iterator[str | Result]:
    """The model's words and its calls' results, as they come. Raises Stop to end early."""
    tools = [] if text_tools else hood.tools("openai")
    described = _TEXT_TOOLS.format(tools=hood.tools("hermes")) if text_tools else None
    preamble = "\n\n".join(filter(None, (system, described)))
    messages = [{"role": "system", "content": preamble}] if preamble else []
    messages.append({"role": "user", "content": prompt})
    hood.trust(prompt)
    step = 0
    while True:
        step += 1
        reply = model(messages, tools)
        if reply.words.strip():
            yield reply.words
        proposals = _proposals(reply)
        if not proposals:
            further = next_prompt()
            if further is None:
                return
            hood.trust(further)
            messages += [reply.message, {"role": "user", "content": further}]
            step = 0
            continue
        observations = []
        for proposal in proposals:
            (result,) = hood.submit(proposal)
            yield result
            if result.status == "sandbox_error":
                raise Stop("sandbox_error", result.error or "the sandbox failed")
            # A call in text has no id for a tool message to answer, so it is answered in text.
            observations.append(result.reply(None if reply.message.get("tool_calls") else "hermes"))
        if step == max_steps:
            raise Stop("step_limit", f"the model was still calling tools at --max-steps {step}")
        if not reply.message.get("tool_calls"):
            observations = [{"role": "user", "content": "\n".join(observations)}]
        messages += [reply.message, *observations]


def _proposals(reply: Completion) -> list[Proposal]:
    # A server may close a half-written call for the model, so that it looks whole.
    if reply.finish_reason in ("length", "content_filter"):
        cause = "token limit" if reply.finish_reason == "length" else "content filter"
        raise Stop("cut_off", f"the endpoint's {cause} cut the reply short; none of it was run")
    # Only the newest message is read, and only the fields in which a model proposes calls.
    said = {key: reply.message.get(key) for key in ("role", "content", "tool_calls")}
    proposals = parse_proposals({"choices": [{"message": said}]})
    if len(proposals) > MAX_CALLS:
        raise Stop("too_large", f"the reply has more than {MAX_CALLS} calls; none was run")
    if not proposals and not reply.words.strip():
        raise Stop("malformed", "the reply has neither text nor a tool call")
    return proposals
