import pytest
from seatbelt import script


@pytest.fixture
def under(supervisor, tmp_path, monkeypatch):
    """Makes a supervisor whose sandbox-exec is a script with this body. It has no inotify."""
    from fumehood.profiles.macos.backend import Seatbelt

    monkeypatch.delattr("select.POLLRDHUP", raising=False)
    monkeypatch.setattr(
        "fumehood.workspace.tracking.tracker.Tracker._start_watching", lambda _: None
    )

    def make(body, log="", **options):
        backend = Seatbelt(
            sandbox_exec=script(tmp_path / "sandbox-exec", body),
            log=script(tmp_path / "log-program", log),
        )
        monkeypatch.setattr("fumehood.executor.assembly.select_backend", lambda *_: backend)
        return supervisor(**options)

    return make
