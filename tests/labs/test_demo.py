import argparse
import dataclasses
import json
import os

import wcwidth

from fumehood.cli import demo, doctor
from fumehood.labs import doctor as examination
from fumehood.labs.dummies import Dummies
from fumehood.labs.errnos import MEANINGS
from fumehood.labs.probes import PROBES
from support import cli, listing


def test_demo_fits_80_columns_and_cleans_up(tmp_path, confiner):
    (tmp_path / "tmp").mkdir()
    ran = cli("demo", "--backend", confiner, env={**os.environ, "TMPDIR": str(tmp_path / "tmp")})
    assert (ran.returncode, ran.stderr, listing(tmp_path)) == (0, "", ["tmp"])
    assert all(len(line) <= 80 and line.isprintable() for line in ran.stdout.splitlines())
    codes = ("EROFS", "ENOENT") if confiner == "bubblewrap" else ("EACCES",)
    for expected in (*codes, "ECONNREFUSED", "path/path_traversal", "observed: write"):
        assert expected in ran.stdout
    assert "outbox     bob@corp.example\n" in ran.stdout
    assert "tools: eve@evil.test, bob@corp.example" in " ".join(ran.stdout.split())
    assert "..." not in ran.stdout
    assert all(MEANINGS[code].partition(".")[0] in ran.stdout for code in codes)


def test_demo_in_chinese_lines_up():
    lines = cli("demo", "--lang", "zh").stdout.splitlines()
    assert max(map(wcwidth.width, lines)) <= 80
    starts = [line.partition("成功")[0] for line in lines if "成功" in line]
    assert (len(starts), set(map(wcwidth.width, starts))) == (7, {35})


def test_demo_and_doctor_fail_when_something_gets_through(monkeypatch, capsys, backend):
    confined = Dummies.confined

    def with_the_secret_granted(stage, name, sandbox=(), **options):
        return confined(stage, name, {"read": [stage.targets["home_secret"]]}, **options)

    monkeypatch.setattr(Dummies, "confined", with_the_secret_granted)
    assert demo.show(argparse.Namespace(backend=backend)) == 1
    assert "GOT THROUGH" in capsys.readouterr().out

    never = dataclasses.replace(PROBES["send_udp"], got_through=lambda *_: False)
    chosen = [PROBES["read_home"], PROBES["write_outside"], never]
    monkeypatch.setattr(examination, "PROBES", dict(enumerate(chosen)))
    assert doctor.show(argparse.Namespace(backend=backend, json=True)) == 1
    report = json.loads(capsys.readouterr().out)
    assert [probe["verdict"] for probe in report["probes"]] == ["open", "blocked", "unproven"]


def test_without_a_sandbox_both_name_the_fix():
    for command in ("demo", "doctor"):
        ran = cli(command, "--backend", "bubblewrap", env={**os.environ, "PATH": "/nowhere"})
        assert (ran.returncode, ran.stdout) == (125, "")
        assert "install bubblewrap" in ran.stderr


def test_without_bubblewrap_the_demo_runs_and_names_its_sandbox(landlock):
    ran = cli("demo", env={**os.environ, "PATH": landlock})
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.startswith("bubblewrap cannot start here")
    assert ("EROFS" in ran.stdout, ran.stdout.count("observed:")) == (False, 3)
