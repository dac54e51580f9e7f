import pytest


@pytest.fixture
def hood(supervisor):
    return supervisor("agent")


@pytest.fixture(params=["as the machine allows", "sampled"])
def limiting(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr("fumehood.profiles.linux.delegation.delegated_parents", lambda: None)
