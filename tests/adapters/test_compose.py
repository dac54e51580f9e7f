import pytest

from fumehood import ConfigurationError
from fumehood.adapters.compose import Service, read_service
from support import write


def read(service, folder="/task", **top):
    document = {"services": {"default": service}, **top}
    return read_service(document, "compose.yaml", str(folder), {"SET": "host", "EMPTY": ""})


def test_a_service_is_read_as_docker_reads_it(caplog):
    variables = {"A": "$SET ${EMPTY:-a} ${EMPTY-b}${NONE-c} $$SET", "SET": None, "B": True}
    given = {"image": "python:3", "environment": variables, "command": "serve 'a b'", "user": 7}
    given |= {"mem_limit": "2gb", "ulimits": {"nproc": 30}, "network_mode": "none", "init": True}
    assert read(given | {"cpus": 1, "x-local": True}) == Service(
        "docker://python:3",
        {"A": "host a c $SET", "SET": "host", "B": "true"},
        user="7",
        command=("serve", "a b"),
        limits={"memory": "2g", "processes": 30},
        is_offline=True,
    )
    assert "cpus is not applied" in caplog.text


def test_a_build_names_its_context_and_its_dockerfile(tmp_path):
    write(tmp_path / "src/docker/recipe")
    service = read({"build": {"context": "src", "dockerfile": "docker/recipe"}}, tmp_path)
    assert service.image == f"{tmp_path}/src:docker/recipe"


@pytest.mark.parametrize(
    ("service", "top", "named"),
    [
        ({}, {"services": {"web": {}, "db": {}}}, "one service, but has: web, db"),
        ({"volumes": ["a:/b"], "privileged": True}, {}, "volumes, privileged"),
        ({}, {"networks": {}}, "networks"),
        ({"network_mode": "host"}, {}, "network_mode: host"),
        ({"build": {"args": {"A": "1"}}}, {}, "build.args"),
        ({"ulimits": {"nofile": 9}}, {}, "ulimits.nofile"),
        ({"user": "${SET:?needed}"}, {}, "needed"),
        ({}, {"services": None}, "form of a compose file"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(service, top, named):
    with pytest.raises(ConfigurationError, match=named):
        read({"image": "x", **service}, **top)
