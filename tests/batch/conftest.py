import json
import tempfile

import pytest

from fumehood import run_batch


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Where the jobs' workspaces are made."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.fixture
def batch(log, backend):
    """Runs jobs, and gives their results in the order of the input."""

    def run(jobs, **options):
        results = run_batch(jobs, **{"audit": log, "backend": backend, **options})
        return sorted(results, key=lambda result: result.line)

    return run


@pytest.fixture
def jobs_file(tmp_path):
    def save(*jobs):
        lines = (each if isinstance(each, str) else json.dumps(each) for each in jobs)
        (path := tmp_path / "jobs.jsonl").write_text("".join(f"{n}\n" for n in lines), "utf-8")
        return path

    return save
