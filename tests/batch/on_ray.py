"""Batches on real Ray clusters. `test_ray.py` runs this file, where there is only loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from archives import system, tar

from fumehood import SandboxError, run_batch
from fumehood.adapters.ray import RayCluster
from support import (
    FUMEHOOD,
    SCORE,
    cli,
    eventually,
    is_running,
    json_lines,
    logged_calls,
    solutions,
    write,
)

assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")
pytestmark = pytest.mark.filterwarnings("ignore")  # Ray's own.
SMALL = {"object_store_memory": 80 << 20, "include_dashboard": False}


@pytest.fixture(scope="module", autouse=True)
def rays_own_folders():
    """A short path, for its sockets. It keeps a token in the home folder."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as changed:
        changed.setenv("RAY_TMPDIR", folder)
        changed.setenv("HOME", folder)
        yield


@pytest.fixture(scope="module")
def head():
    """It has no core, so that each test chooses the nodes that run its jobs."""
    from ray.cluster_utils import Cluster

    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "_system_config": quick, **SMALL})
    yield cluster
    cluster.shutdown()


@pytest.fixture
def cluster(head):
    yield head
    for node in [*head.worker_nodes]:
        head.remove_node(node)


def add_node(cluster):
    return cluster.add_node(num_cpus=1, **SMALL)


@pytest.fixture
def add_node_without_a_sandbox(cluster, tmp_path, monkeypatch):
    write(tmp_path / "bin/bwrap", "#!/bin/sh\necho 'bwrap: not here' >&2; exit 1", 0o755)

    def add():
        with monkeypatch.context() as changed:
            changed.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
            return add_node(cluster)

    return add


def sleepers(count):
    return [{"id": n, "argv": ["sh", "-c", f"sleep 0.2; echo {n}"]} for n in range(count)]


REACH = """
import json, socket, sys
for address in json.load(sys.stdin):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as wire:
        print(wire.connect_ex(address if isinstance(address, str) else tuple(address)) == 0)
"""


def test_a_job_reaches_none_of_rays_ports(cluster, batch):
    nodes = [add_node(cluster), add_node(cluster)]
    ports = [int(cluster.address.rpartition(":")[2]), *(n.node_manager_port for n in nodes)]
    sockets = [name for n in nodes for name in (n.raylet_socket_name, n.plasma_store_socket_name)]
    targets = json.dumps([*(["127.0.0.1", port] for port in ports), *sockets])
    job = {"id": 1, "argv": [sys.executable, "-c", REACH], "stdin": targets}
    control = subprocess.check_output(job["argv"], input=targets, text=True)
    (result,) = batch([job], ray=cluster.address)
    assert (control.split(), result.stdout.split()) == (["True"] * 7, ["False"] * 7)
    assert result.node in {each.node_id for each in nodes}
    assert "seccomp" in result.enforcement.layers


def test_a_node_without_a_sandbox_runs_nothing(
    cluster, add_node_without_a_sandbox, batch, log, tmp_path
):
    unfit = add_node_without_a_sandbox()
    options = {"ray": cluster.address, "backend": "bubblewrap"}  # `auto` would take Landlock.
    with pytest.raises(SandboxError, match=unfit.node_id):
        batch([{"id": 1, "argv": ["touch", f"{tmp_path}/ran"]}], **options)
    assert not (tmp_path / "ran").exists()
    fit = add_node(cluster)
    results = batch(sleepers(20), **options)
    assert [(each.stdout, each.node) for each in results] == [
        (f"{n}\n", fit.node_id) for n in range(20)
    ]


@pytest.mark.parametrize(
    ("network", "retry_networked", "logged"),
    [
        ([], False, ["killed", "executed"]),
        (["localhost:1"], False, ["killed"]),
        (["localhost:1"], True, ["killed", "executed"]),
    ],
)
def test_a_lost_nodes_job(cluster, batch, log, tmp_path, marker, network, retry_networked, logged):
    (flags := tmp_path / "flags").mkdir()
    job = {"id": 1, "argv": ["sh", "-c", f"[ -e {flags}/go ] || exec sleep {marker}"]}
    options = {"policy": {"sandbox": {"read": [str(flags)], "network": network}}}
    doomed = add_node(cluster)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            batch, [job], ray=cluster.address, retry_networked=retry_networked, **options
        )
        eventually(lambda: is_running(marker) or run.done(), 120)
        assert [call["status"] for call in logged_calls(log)] == ["interrupted"]  # An intent alone.
        write(flags / "go")
        spare = add_node(cluster)
        cluster.remove_node(doomed, allow_graceful=False)
        (result,) = run.result()
    calls = logged_calls(log)
    assert [call["status"] for call in calls] == logged
    assert [call["arguments"]["attempt"] for call in calls] == [1, 2][: len(logged)]
    assert (result.status, result.node) in [("executed", spare.node_id), ("killed", None)]
    eventually(lambda: not is_running(marker))


def test_ctrl_c_ends_the_jobs_on_the_nodes(cluster, jobs_file, tmp_path, log, marker):
    add_node(cluster)
    jobs = jobs_file({"id": 1, "argv": ["sleep", marker]})
    words = ["batch", jobs, "--output", tmp_path / "out", "--audit", log, "--ray", cluster.address]
    with subprocess.Popen([FUMEHOOD, *words]) as run:
        eventually(lambda: is_running(marker), 120)
        run.send_signal(signal.SIGINT)
    eventually(lambda: not is_running(marker))
    assert (run.returncode, (tmp_path / "out").read_text()) == (130, "")
    assert [call["status"] for call in logged_calls(log)] == ["killed"]


def test_the_example(cluster, tmp_path):
    add_node(cluster)
    example = Path(__file__).parents[2] / "examples/score_solutions.py"
    words = [sys.executable, example, solutions(tmp_path), cluster.address]
    assert subprocess.check_output(words, text=True) == f"{SCORE}\n"


def test_a_local_cluster(jobs_file, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    done = cli("batch", jobs_file(*sleepers(4)), "--output", tmp_path / "out", "--ray", "local")
    assert done.stdout == "4 results: 4 executed\n", done.stderr
    assert "external connectivity" not in done.stderr
    rows = json_lines((tmp_path / "out").read_text())
    assert sorted(row["stdout"] for row in rows) == [f"{n}\n" for n in range(4)]


def test_templates_cases_and_an_image_that_each_node_unpacks_once(
    cluster, batch, tmp_path, monkeypatch
):
    (image := tmp_path / "image.tar").write_bytes(tar(*system()))
    write(tmp_path / "start/data", "start ")
    for name in ("a", "b"):
        with monkeypatch.context() as changed:
            changed.setenv("XDG_STATE_HOME", str(tmp_path / name))
            cluster.add_node(num_cpus=2, **SMALL)
    cases = [{"id": n, "argv": ["sh", "-c", "cat data /built; rm data /built"]} for n in (1, 2)]
    job = {"argv": ["sh", "-c", "sleep 0.5; echo $A >/built"], "cases": cases, "env": {"A": "b"}}
    job |= {"image": str(image), "template": str(tmp_path / "start")}
    results = batch([{"id": n, **job} for n in range(12)], ray=cluster.address)
    assert {case.stdout for result in results for case in result.cases} == {"start b\n"}
    assert len({result.node for result in results}) == 2
    assert [len([*tmp_path.glob(f"{name}/fumehood/images/sha*")]) for name in "ab"] == [1, 1]


@pytest.fixture
def groups(monkeypatch):
    """The ids in each task that is sent. Jobs are grouped however busy this machine is."""
    sent, run = [], RayCluster.run

    def noting(self, work):
        sent.append([job.id for job in work.args[0]])
        return run(self, work)

    monkeypatch.setattr(RayCluster, "run", noting)
    monkeypatch.setattr("fumehood.executor.batch.driver._PLANNED_SECONDS", 16)
    monkeypatch.setattr("fumehood.executor.batch.backlog._FILLING_SECONDS", 5)
    return sent


def one_slow_job(count, slow, flags, marker):
    """The job with the id `slow` runs until there is a file `go` in `flags`."""
    flags.mkdir()
    wait = f"while [ ! -e {flags}/go ]; do sleep 0.1; done"
    jobs = [{"id": n, "argv": ["echo", str(n)]} for n in range(count)]
    jobs[slow]["argv"] = ["sh", "-c", f"{wait}; echo {slow}", marker]
    return jobs


def test_a_slow_job_delays_no_other_of_its_group(cluster, groups, log, tmp_path, marker):
    cluster.add_node(num_cpus=2, **SMALL)
    jobs = one_slow_job(40, 20, tmp_path / "flags", marker)
    policy = {"sandbox": {"read": [str(tmp_path / "flags")], "timeout": 600}}
    results = run_batch(jobs, ray=cluster.address, policy=policy, audit=log)
    others = [next(results) for _ in range(39)]
    write(tmp_path / "flags/go")
    [last] = results
    assert (last.id, last.stdout) == (20, "20\n")
    assert all(each.stdout == f"{each.id}\n" for each in others)
    assert any({19, 20, 21} <= {*group} for group in groups)
    logged = sorted((call["arguments"]["id"], call["status"]) for call in logged_calls(log))
    assert logged == [(n, "executed") for n in range(40)]


def test_a_stop_ends_a_group_and_logs_each_of_its_jobs(cluster, groups, log, tmp_path, marker):
    add_node(cluster)
    jobs = one_slow_job(12, 1, tmp_path / "flags", marker)
    jobs[2:] = [{**jobs[1], "id": n} for n in range(2, 12)]
    results = run_batch(jobs, ray=cluster.address, audit=log)
    assert next(results).id == 0
    eventually(lambda: is_running(marker) and len(groups) > 2, 120)
    results.close()
    eventually(lambda: not is_running(marker))
    assert [call["status"] for call in logged_calls(log)] == ["executed"] + ["killed"] * 11


PATIENT_NODE = "from fumehood.executor.batch import node; node.GROUP_SECONDS = 600"


def test_a_lost_groups_jobs_run_again_alone(
    cluster, groups, batch, log, tmp_path, marker, monkeypatch
):
    # The node gives no job back before it is lost.
    write(tmp_path / "site/sitecustomize.py", PATIENT_NODE)
    with monkeypatch.context() as changed:
        changed.setenv("PYTHONPATH", str(tmp_path / "site"))
        doomed = add_node(cluster)
    jobs = one_slow_job(4, 1, tmp_path / "flags", marker)
    policy = {"sandbox": {"read": [str(tmp_path / "flags")]}}
    with ThreadPoolExecutor() as pool:
        run = pool.submit(batch, jobs, ray=cluster.address, policy=policy)
        eventually(lambda: is_running(marker) or run.done(), 120)
        add_node(cluster)
        cluster.remove_node(doomed, allow_graceful=False)
        eventually(lambda: len(groups) > 1, 120)  # Its worker outlives it for a moment.
        write(tmp_path / "flags/go")
        assert [each.stdout for each in run.result()] == [f"{n}\n" for n in range(4)]
    assert (groups[0], sorted(groups[1:])) == ([0, 1, 2, 3], [[0], [1], [2], [3]])
    logged = [(call["arguments"]["attempt"], call["status"]) for call in logged_calls(log)]
    assert logged == [(1, "killed")] * 4 + [(2, "executed")] * 4


def test_jobs_with_network_access_go_alone(cluster, groups, batch):
    add_node(cluster)
    jobs = [{"id": n, "argv": ["true"]} for n in range(4)]
    batch(jobs, ray=cluster.address, policy={"sandbox": {"network": ["localhost:1"]}})
    assert sorted(groups) == [[0], [1], [2], [3]]
