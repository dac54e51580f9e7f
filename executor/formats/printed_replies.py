"""How each family of open models is told a tool's result: as its chat template would write it."""

import json
import re

from fumehood.executor.formats import openai
from fumehood.executor.formats.format import Format
from fumehood.executor.formats.reply import Reply

_TEMPLATES = {
    "qwen3-coder": "<tool_response>\n{text}\n</tool_response>",
    "glm": "<tool_response>\n{text}\n</tool_response>",
    "llama3": "<|start_header_id|>ipython<|end_header_id|>\n\n{text}<|eot_id|>",
    "llama4": "<|header_start|>ipython<|header_end|>\n\n{text}<|eot|>",
    "deepseek": "<｜tool▁output▁begin｜>{text}<｜tool▁output▁end｜>",
    "deepseek-dsml": "<function_results>\n<result>{text}</result>\n</function_results>",
    "kimi": "<|im_system|>tool<|im_middle|>## Return of {id}\n{text}<|im_end|>",
    "mistral": "[TOOL_RESULTS]{id}[TOOL_CONTENT]{text}[/TOOL_RESULTS]",
    "harmony": (
        "<|start|>functions.{tool} to=assistant<|channel|>commentary<|message|>{text}<|end|>"
    ),
    "minimax": "<response>{text}</response>",
    "gemma": '<|tool_response>response:{tool}{{value:<|"|>{text}<|"|>}}<tool_response|>',
}
# Every family's special tokens start in one of these ways.
_TOKEN_START = r"<|\[(?=/?[A-Z_]+\]|[a-z]~)|\](?=~|<)"


def _format(name: str, template: str) -> Format:
    def reply(reply: Reply) -> str:
        """The output is written as a JSON string, so that it cannot forge a template's token."""
        text = json.dumps(reply.text_without_images, ensure_ascii=False)
        text = re.sub(_TOKEN_START, lambda found: f"\\u{ord(found[0]):04x}", text)
        tool, call_id = (re.sub(r"[^\w.:-]", "_", each) for each in (reply.tool, reply.call_id))
        return template.format(text=text, tool=tool, id=call_id)

    # Chat templates take OpenAI's list, and write it in their own way.
    return Format(name, openai.FORMAT.definitions, reply)


FORMATS = [_format(*each) for each in _TEMPLATES.items()]
