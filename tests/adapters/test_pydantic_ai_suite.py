"""pydantic-ai's own suite for a workspace backend."""

import shutil
import tempfile

import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from fumehood import Supervisor
from fumehood.adapters.pydantic_ai import FumehoodWorkspace

pytestmark = pytest.mark.thorough


class TestFumehoodWorkspace(WorkspaceBackendSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def hoods(self):
        """By workspace. The suite's own `backend` fixture hides the one that `supervisor` needs."""
        hoods = {}
        yield hoods
        for hood in hoods.values():
            hood.close()

    @pytest.fixture
    def fresh_backend(self, hoods, tmp_path, log):
        def make():
            hood = Supervisor(tempfile.mkdtemp(dir=tmp_path), "agent", audit=log)
            hoods[hood.workspace] = hood
            return FumehoodWorkspace(hood)

        return make

    @pytest.fixture
    def backend(self, fresh_backend):
        return fresh_backend()

    @pytest.fixture
    def attach_backend(self, hoods):
        return lambda ref: FumehoodWorkspace(hoods[ref.id], ref)

    @pytest.fixture
    def destroy_environment(self):
        async def destroy(backend):
            await backend.working_dir()
            shutil.rmtree(backend.ref.id)

        return destroy
