"""What a batch does on every platform, with or without a sandbox."""

import os
import sys

CODE = "import os; print(*os.listdir()); open('out', 'w').write(open('in').read() * 2)"


def test_jobs_get_clean_folders_and_are_not_run_twice(batch, tmp_path, temporary):
    argv = [sys.executable, "-c", CODE]
    jobs = [{"id": n, "argv": argv, "files": {"in": str(n)}, "collect": ["out"]} for n in range(3)]
    first = batch(jobs[:2], output=tmp_path / "results", workers=1)
    both = batch(jobs, output=tmp_path / "results", workers=1)
    assert [(each.stdout.split(), each.collected) for each in both] == [
        (["in"], {"out": text}) for text in ("00", "11", "22")
    ]
    assert [each.call_id for each in both[:2]] == [each.call_id for each in first]
    assert os.listdir(temporary) == []
