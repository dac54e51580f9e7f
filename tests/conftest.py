import gc
import os
import signal
import sys

import pytest
from hypothesis import settings
from portable import file_applies, function_applies

from fumehood.executor import Policy, Supervisor
from fumehood.profiles.selection import select_backend
from support import need

# Seeded, and with no deadline: speed belongs in the benchmarks.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No library that the tests use may report anywhere.
os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1", HF_HUB_OFFLINE="1")

# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


# What `make test` leaves to `make test-slow`. Whole files, since importing them is slow too.
SLOW = (
    "adapters/test_chat_endpoint.py",
    "adapters/test_*_suite.py",
    "adapters/test_deep_agents.py",
    "adapters/test_frameworks.py",
    "adapters/test_inspect.py",
    "adapters/test_mcp*.py",
    "adapters/test_smolagents.py",
    "batch/test_files.py",
    "batch/test_ray.py",
    "conformance/test_compatibility.py",
    "executor/test_shell_properties.py",
    "images/test_fetching.py",
    "labs/test_*.py",
    "profiles/test_descriptors.py",
    "wrap/test_real_agent.py",
    "manual/test_*.py",
    "tests/test_examples.py",
)


def pytest_addoption(parser):
    parser.addoption("--only", choices=("quick", "slow"), help="one part of the suite")
    parser.addoption("--backend", default="auto", help="the backend that the tests confine with")
    about = "conformance with a new bubblewrap for every call"
    parser.addoption("--plain", action="store_true", help=about)
    parser.addoption("--setup", help="the set-up of `make test-kernels` that this machine has")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two more workers than cores, because many tests wait for a process or a time limit."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    return (os.cpu_count() or 1) + 2


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "kernels" and not config.getoption("--setup"):
        return True
    if collection_path.name == "landlock" and sys.platform != "linux":
        return True  # Its conftest imports Linux modules.
    if collection_path.match("test_*.py"):
        part = "slow" if any(map(collection_path.match, SLOW)) else "quick"
        is_chosen = config.getoption("--only") in (None, part)
        if not (is_chosen and file_applies(collection_path, sys.platform)):
            return True
    return None  # Not False, which would overrule --ignore.


def pytest_collection_modifyitems(config, items):
    """A file that is named on the command line is collected, but what does not apply never runs."""
    applies = {
        item: file_applies(item.path, sys.platform)
        and function_applies(item.originalname, sys.platform)
        for item in items
    }
    config.hook.pytest_deselected(items=[item for item in items if not applies[item]])
    items[:] = filter(applies.get, items)


def pytest_collection_finish():
    """The collected tests live to the end, so the garbage collector need not visit them again."""
    gc.freeze()


@pytest.fixture(scope="session")
def backend(request):
    return request.config.getoption("--backend")


@pytest.fixture(scope="session")
def confiner(backend):
    """The backend that `backend` comes to on this machine."""
    return select_backend(backend, ()).enforcement.backend


@pytest.fixture(autouse=True)
def bubblewrap_if_marked(request, backend):
    """In CI, a test that cannot run fails, unless another backend was chosen by name."""
    mark = request.node.get_closest_marker("bubblewrap")
    if mark and request.getfixturevalue("confiner") != "bubblewrap":
        stop = pytest.fail if os.environ.get("CI") and backend == "auto" else pytest.skip
        stop(f"needs bubblewrap: {mark.args[0]}")


@pytest.fixture(autouse=True)
def chosen_path(request, monkeypatch):
    """Conformance holds one path to account from the first call. Other tests get the usual mix."""
    if sys.platform == "linux" and request.path.parent.name == "conformance":
        jobs = sys.maxsize if request.config.getoption("plain") else 0
        monkeypatch.setattr("fumehood.profiles.linux.pool.JOBS_BEFORE_A_SERVER", jobs)


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    """No test writes to the user's real log."""
    monkeypatch.setenv("XDG_STATE_HOME", os.fspath(tmp_path / "state"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", os.fspath(tmp_path / "state"))


@pytest.fixture(autouse=True)
def in_english(monkeypatch):
    monkeypatch.setenv("LANGUAGE", "en")


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "ws").mkdir()
    return (tmp_path / "ws").resolve()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log" / "audit.db"


@pytest.fixture
def supervisor(workspace, log, backend):
    """Makes supervisors. `policy` may be a document; `sandbox` is short for that one table."""
    made = []

    def make(policy="notes", *, sandbox=None, folder=workspace, **options):
        if sandbox is not None:
            policy = {"sandbox": sandbox}
        if isinstance(policy, dict):
            policy = Policy.from_dict(policy)
        options = {"audit": log, "backend": backend, **options}
        made.append(Supervisor(folder, policy=policy, **options))
        return made[-1]

    yield make
    for hood in made:
        hood.close()


@pytest.fixture
def buildah(tmp_path, monkeypatch):
    """The real buildah, with a cache of the test's own."""
    need("buildah")
    places = f'graphroot = "{tmp_path}/buildah"\nrunroot = "{tmp_path}/buildah-run"'
    (tmp_path / "storage.conf").write_text(f'[storage]\ndriver = "vfs"\n{places}')
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def hood(supervisor):
    return supervisor()


@pytest.fixture
def marker():
    """A number of seconds for `sleep`, by which a test finds its own process."""
    return f"90.{int.from_bytes(os.urandom(6))}"
