"""Tasks under Harbor's own runner. `make test-harbor` runs this file, with Python 3.12."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from archives import docker_save, file, system, tar

from fumehood.audit.log import default_path
from manual_reader import ROOT, blocks
from support import logged_calls, write

PAGE = ROOT / "docs/guides/evaluations.md"
TEST = """#!/bin/bash
mkdir /logs/verifier/more; ln -s /app/own /logs/verifier/more/link || exit
[ "$(cat answer)" = "own given task" ]
echo $((1 - $?)) >/logs/verifier/reward.txt
"""


@pytest.fixture
def task(tmp_path):
    layer = tar(*system(), file("app/own", "own"))
    (tmp_path / "image.tar").write_bytes(tar(*docker_save(layer, WorkingDir="/app")))
    settings = f'docker_image = "{tmp_path}/image.tar"\nnetwork_mode = "no-network"'
    write(tmp_path / "my-task/task.toml", f'[environment]\n{settings}\nenv = {{ A = "task" }}')
    write(tmp_path / "my-task/instruction.md", "Write the answer.")
    write(tmp_path / "my-task/environment/given", "given")
    solution = '#!/bin/bash\necho "$(cat own) $(cat given) $A" >answer'
    write(tmp_path / "my-task/solution/solve.sh", solution)
    write(tmp_path / "my-task/tests/test.sh", TEST)
    return tmp_path / "my-task"


def run(task, agent):
    """Types the manual's command, with this agent."""
    [line] = [text for _, text in blocks(PAGE) if "harbor run" in text]
    line = line.strip().replace("oracle", agent)
    jobs, command = task.with_name(agent), ["sh", "-c", f"{line} --jobs-dir {agent}"]
    quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env = {**os.environ, **quiet, "HOME": str(task.parent)}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    options = {"cwd": task.parent, "env": env, "capture_output": True, "text": True}
    done = subprocess.run(command, **options, timeout=180)
    results = [json.loads(path.read_text()) for path in jobs.glob("*/*/result.json")]
    return results, done.stdout + done.stderr


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
def test_the_solution_scores_and_doing_nothing_does_not(task, agent, reward):
    [result], said = run(task, agent)
    assert result["exception_info"] is None, said
    assert result["verifier_result"]["rewards"] == {"reward": reward}
    [downloaded] = task.parent.glob(f"{agent}/*/*/verifier/more")
    assert os.listdir(downloaded) == []


def test_several_services_are_refused_by_name(task):
    write(task / "environment/docker-compose.yaml", "services: {main: {}, db: {}}")
    results, said = run(task, "nop")
    assert "has: main, db" in " ".join(f"{results} {said}".split())


@pytest.mark.parametrize(("storage_mb", "is_over"), [(100, False), (1, True)])
def test_storage_is_limited_and_cpus_gives_a_warning(task, storage_mb, is_over):
    settings = task / "task.toml"
    write(settings, f"{settings.read_text()}\ncpus = 1\nstorage_mb = {storage_mb}")
    wait = "sleep 60" if is_over else ""  # The limit ends it.
    write(task / "solution/solve.sh", f"#!/bin/bash\nhead -c 8000000 /dev/zero >big\n{wait}")
    _, said = run(task, "oracle")
    limits = {call.get("limit") for call in logged_calls(default_path())}
    assert ("disk" in limits) == is_over, said
    assert "cpus is not applied" in " ".join(said.split())
