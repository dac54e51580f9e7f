"""A two-sample evaluation with Inspect's mock model. It prints the status and each score."""

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

COMMANDS = {"counts": "wc -l < data > result", "peeks": "cat answer > result"}


def respond(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm", "done")
    else:
        output = ModelOutput.for_tool_call("mockllm", "bash", {"command": messages[-1].text})
    output.usage = ModelUsage()  # Or Inspect downloads a tokenizer to count with.
    return output


@scorer(metrics=[accuracy()])
def result_file():
    async def score(_, target):
        found = await sandbox().read_file("result")
        return Score(value=CORRECT if found.strip() == target.text else INCORRECT)

    return score


task = Task(
    name="lines",
    dataset=[
        Sample(line, target="3", id=name, files={"data": "a\nb\nc\n"}, setup="echo 3 > answer")
        for name, line in COMMANDS.items()
    ],
    solver=[use_tools(bash()), generate()],
    scorer=result_file(),
    sandbox=("fumehood", "policy.toml"),
)
(log,) = eval(task, model=get_model("mockllm/model", custom_outputs=respond), display="none")
print(log.error or log.status)
for sample in log.samples:
    print(f"{sample.id}={sample.scores['result_file'].value}")
