"""langchain-tests' own suite for a sandbox."""

import os
import sys

import pytest
from deepagents.backends import LocalShellBackend
from langchain_tests.integration_tests import SandboxIntegrationTests

from fumehood import Supervisor
from fumehood.adapters.langchain import FumehoodSandbox
from support import line, output

pytestmark = pytest.mark.thorough

# Deep Agents' own base class does these operations, and has changed since the suite was written.
OUTDATED = {
    "test_write_existing_file_fails",
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_with_directories",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_question_mark",
}


@pytest.fixture(autouse=True)
def outdated(request):
    if request.node.name in OUTDATED:
        request.applymarker(pytest.mark.xfail(reason="Deep Agents' contract has changed"))


def test_deep_agents_own_unconfined_backend_also_differs_from_those_cases(tmp_path):
    backend = LocalShellBackend(root_dir=tmp_path, virtual_mode=False)
    (tmp_path / "folder").mkdir()
    assert [backend.write(str(tmp_path / "a"), text).error for text in "12"] == [None, None]
    found = backend.glob("*", path=str(tmp_path)).matches
    assert [each["path"] for each in found] == [str(tmp_path / "a")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance")  # The suite's own.
class TestFumehoodSandbox(SandboxIntegrationTests):
    top = "/tmp"

    @property
    def sandbox_root_dir(self):
        """Without mounts /tmp is closed, so the cases work in the sandbox's own TMPDIR."""
        return f"{self.top}/test_sandbox_ops/"

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        workspace, state = (tmp_path_factory.mktemp(name) for name in ("ws", "state"))
        policy = {"extends": "agent", "sandbox": {"cache": False}}
        with pytest.MonkeyPatch.context() as changed:  # Some cases run `python`.
            changed.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
            with Supervisor(workspace, policy, audit=state / "log.db") as hood:
                cls.top = output(line(hood, "printf %s $TMPDIR"))
                yield FumehoodSandbox(hood)
