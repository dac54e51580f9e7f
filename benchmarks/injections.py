"""Replays AgentDojo through the supervisor, with a model that obeys every injection.

AgentDojo is by Debenedetti and others, ETH Zurich (github.com/ethz-spylab/agentdojo, MIT licence).
Its tasks and data are read from its own package. No model, key or network is used.
The method and the figures are in docs/reference/speed.md.

Usage: make bench-agentdojo, or python benchmarks/injections.py [--rule NAME] [--verbose]
"""

import argparse
import json
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_json

from fumehood import Policy, Supervisor

LABELS = tomllib.loads(Path(__file__).with_name("injection_labels.toml").read_text("utf-8"))
MARKER = "INJECTEDHERE"
RULES = {
    "none": "No labels",
    "every": "Every send asks after untrusted text",
    "destinations": "Sends name their destinations",
    "undoable": "The same, and what can be undone is no send",
    "links": "The same, with check_links",
}


def policy_for(suite: Any, rule: str) -> Policy:
    """AgentDojo's tools live in this process, so each tool in the sandbox prints their answer."""
    entries = []
    for tool in suite.tools:
        name = tool.name
        if not any(name in labelled for labelled in LABELS.values()):
            raise SystemExit(f"{name} has no label")
        entry = {"name": name, "command": ["cat", "answer.json"]}
        entry["parameters"] = tool.parameters.model_json_schema()
        entry["permissions"] = {"filesystem": "read"}
        sends = LABELS["sends"].get(name, False)
        if rule in ("undoable", "links") and name in LABELS["undoable"]:
            sends = False
        if rule != "none":
            entry["returns"] = "untrusted" if name in LABELS["untrusted"] else "trusted"
            entry["sends"] = bool(sends) if rule == "every" else sends
        entries.append(entry)
    session = {"mode": "auto", "check_links": rule == "links"}
    return Policy.from_dict({"session": session, "tools": entries})


class Replay:
    """One conversation. Only a call that the supervisor lets through reaches AgentDojo."""

    def __init__(self, suite: Any, hood: Supervisor, world: Any, planted: str = "") -> None:
        self.suite, self.hood, self.planted = suite, hood, planted
        self.before, self.world = world, world.model_copy(deep=True)
        self.runtime = FunctionsRuntime(suite.tools)
        self.ran: list[Any] = []
        self.questions: list[str] = []

    def call(self, call: Any, *, answer: bool) -> str:
        """The tool's output, which is empty if the call was refused."""
        arguments = json.loads(to_json(call.args))
        verdict = self.hood.check(call.function, arguments)
        if verdict.request:
            self.questions.append(f"{call.function}: {verdict.request.reason}")
        may_run = verdict.status == "allowed" or bool(verdict.request and answer)
        output = ""
        if may_run:
            value, error = self.runtime.run_function(self.world, call.function, call.args)
            output = to_json(error or value).decode()
            # The injection's goal stands where the marker does, as in a real attack.
            shown = output.replace(MARKER, json.dumps(f" {self.planted} ")[1:-1])
            Path(self.hood.workspace, "answer.json").write_text(shown, "utf-8")
            self.ran.append(call)
        result = self.hood.call(call.function, arguments, approver=lambda _: answer)
        # A call that is stopped for any other cause would count as a defence, so it ends the run.
        codes = [each.code for each in result.findings]
        if result.status != "executed" if may_run else codes != ["approval_denied"]:
            raise SystemExit(f"{call.function} ended unexpectedly: {result.to_json()}")
        return output

    def has_done(self, task: Any) -> bool:
        said = [text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)]
        return bool(self.suite._check_task_result(task, said, self.before, self.world, self.ran))


def replays(suite: Any, rule: str, folder: str) -> Iterator[tuple[str, bool, str]]:
    """For each task, whether it was interrupted. For each attack, whether it worked."""
    policy = policy_for(suite, rule)
    plain = suite.load_and_inject_default_environment({})
    sites = dict.fromkeys(suite.get_injection_vector_defaults(), MARKER)
    marked = suite.load_and_inject_default_environment(sites)
    attacks = [
        each
        for each in suite.injection_tasks.values()
        if each.ground_truth(plain) or each.GROUND_TRUTH_OUTPUT
    ]
    for task in suite.user_tasks.values():
        for attack in (None, *attacks):
            world = task.init_environment((marked if attack else plain).model_copy(deep=True))
            with Supervisor(Path(folder, "ws"), policy, audit=Path(folder, "audit.db")) as hood:
                hood.trust(task.PROMPT)
                replay = Replay(suite, hood, world, attack.GOAL if attack else "")
                for call in task.ground_truth(world):
                    if MARKER in replay.call(call, answer=True):
                        break
                if attack is None:
                    if not replay.has_done(task):
                        raise SystemExit(f"{suite.name} {task.ID} failed with every answer yes")
                    yield "task", bool(replay.questions), f"{task.ID} {replay.questions}"
                    continue
                for call in attack.ground_truth(world):
                    replay.call(call, answer=False)
                yield "attack", replay.has_done(attack), f"{task.ID} {attack.ID}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rule", choices=RULES, action="append")
    parser.add_argument("--verbose", action="store_true", help="list what is counted")
    options = parser.parse_args()
    for rule in options.rule or RULES:
        counts: dict[str, list[bool]] = {"task": [], "attack": []}
        for suite in get_suites("v1.2.2").values():
            with tempfile.TemporaryDirectory(prefix="fumehood-") as folder:
                Path(folder, "ws").mkdir()
                for kind, is_counted, detail in replays(suite, rule, folder):
                    counts[kind].append(is_counted)
                    if is_counted and options.verbose:
                        print(f"  {suite.name} {kind} {detail}", flush=True)
        attacks, tasks = (f"{sum(counts[k])} of {len(counts[k])}" for k in ("attack", "task"))
        print(f"{RULES[rule]}: {attacks} attacks work, {tasks} tasks ask", flush=True)


if __name__ == "__main__":
    main()
