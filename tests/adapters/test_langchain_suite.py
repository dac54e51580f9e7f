"""langchain-tests' own suite for a sandbox."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from fumehood import Supervisor
from fumehood.adapters.langchain import FumehoodSandbox


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance")  # The suite's own.
class TestFumehoodSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        workspace, state = (tmp_path_factory.mktemp(name) for name in ("ws", "state"))
        policy = {"extends": "agent", "sandbox": {"cache": False}}
        with Supervisor(workspace, policy, audit=state / "log.db") as hood:
            yield FumehoodSandbox(hood)
