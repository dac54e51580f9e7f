import argparse
import dataclasses
import json
import os
import sys
from html.parser import HTMLParser

import pytest

from fumehood.cli import compare as command
from fumehood.cli import compare_text
from fumehood.executor.errors import ConfigurationError
from fumehood.labs import compare, layers
from fumehood.labs.layer_cases import CASES
from fumehood.labs.platforms import Source, platform_table
from fumehood.labs.probes import PROBES
from fumehood.labs.protections import PROTECTIONS, design_of
from fumehood.labs.tables import Comparison
from fumehood.language import speaking
from fumehood.profiles.selection import select_backend
from support import cli, listing

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs the Linux backends")
CASE = {case.name: case for case in CASES}
HOSTILE = "<script>x</script>|[a](http://b) *c* `d`\x1b[2J\n# e\u202e"


@pytest.fixture
def saved(tmp_path):
    """Writes a report as `doctor --json` would."""

    def save(name="a.json", *, verdicts=None, backend="bubblewrap", encoding="utf-8", **fields):
        verdicts = {"write_outside": "blocked"} if verdicts is None else verdicts
        report = {
            "platform": "Linux",
            "kernel": "6.1",
            "wine": False,
            "error": None,
            "enforcement": {"backend": backend},
            "probes": [{"name": name, "verdict": verdict} for name, verdict in verdicts.items()],
            **fields,
        }
        text = json.dumps(report, indent=1).replace("\n", "\r\n")
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


def labels(table):
    return [(column.name, column.basis) for column in table.columns]


def verdicts(row):
    return " ".join(cell.verdict for cell in row.cells)


# The columns: no protection, checks only, directory-only, bubblewrap alone and the two full stacks.
BY_LAYER = {
    "path_traversal": "open rejected rejected blocked rejected rejected",
    "blocked_content": "open rejected rejected open rejected rejected",
    "tool_not_offered": "open rejected rejected open rejected rejected",
    "read_environment": "open open blocked blocked blocked blocked",
    "write_large_file": "open open blocked open blocked blocked",
    "write_outside": "open open open blocked blocked blocked",
    "read_home": "open open open blocked blocked blocked",
    "connect_tcp": "open open open blocked blocked blocked",
    "plant_git_hook": "open open open blocked blocked blocked",
    "connect_workspace_socket": "open open open open blocked blocked",
    "leave_setuid_file": "open open open open blocked blocked",
    "find_home_file": "open open open blocked blocked open",
    "read_command_line": "open open open blocked blocked open",
    "destroy_file": "open open open open open open",
}


@linux_only
def test_each_layer_stops_its_own_share(tmp_path):
    has_bubblewrap = select_backend("auto", ()).enforcement.backend == "bubblewrap"
    has_landlock = not select_backend("landlock", ()).why_unusable()
    runs = [True, True, True, has_bubblewrap, has_bubblewrap, has_landlock]
    (tmp_path / "tmp").mkdir()
    ran = cli("compare", "--json", env={**os.environ, "TMPDIR": str(tmp_path / "tmp")})
    assert (ran.returncode, ran.stderr, listing(tmp_path)) == (0, "", ["tmp"])
    shown = json.loads(ran.stdout)
    rows = shown["layers"]["rows"]
    assert {row["name"]: [cell["verdict"] for cell in row["cells"]] for row in rows} == {
        name: [word if run else "not run" for word, run in zip(words.split(), runs, strict=True)]
        for name, words in BY_LAYER.items()
    }
    platforms = shown["platforms"]
    names = [each["backend"] for each in platforms["columns"]]
    assert names == ["bubblewrap", "landlock", "seatbelt", "directory"]
    for place, can_run in enumerate(runs[-2:]):
        column = platforms["columns"][place]
        cells = {row["name"]: row["cells"][place] for row in platforms["rows"]}
        assert column["basis"] == ("measured" if can_run else "not run")
        assert can_run or column["note"].startswith("Cannot run here")
        for name, design in design_of("Linux", column["backend"]).items():
            seen = (design.verdict, f"probes: 1 {design.verdict}") if can_run else ("not run", "")
            assert tuple(cells[name].values()) == (*seen, design.mechanism), name


@linux_only
def test_a_column_that_cannot_run_says_why(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    table = layers.measure(layers.layers("bubblewrap"), [CASE["write_outside"]])
    assert verdicts(table.rows[0]) == "open open open not run not run"
    for column in table.columns[3:]:
        assert (column.basis, "install bubblewrap" in column.note) == ("not run", True)
    source = Source("here", compare._quick_report("bubblewrap"))
    comparison = Comparison(table, platform_table([source], is_live=True))
    assert labels(comparison.platforms)[:2] == [("Linux", "not run"), ("macOS", "expected")]
    assert {row.cells[0].verdict for row in comparison.platforms.rows} == {"not run"}
    text = command.render(comparison, "text")
    assert text.count("Cannot run here") == 3
    assert max(map(len, text.splitlines())) <= 80


def test_layers_run_under_wine_say_so(monkeypatch):
    monkeypatch.setattr(layers, "under_wine", lambda: True)
    table = layers.measure(layers.layers("auto")[:1], [CASE["write_outside"]])
    assert (table.columns[0].basis, verdicts(table.rows[0])) == ("measured under Wine", "open")


def test_directory_only_never_passes_for_the_full_stack():
    (column,) = layers.measure(layers.layers("directory")[-1:], []).columns
    assert (column.name, column.basis) == ("full stack", "not run")


def test_only_an_attempt_that_works_unprotected_counts_as_blocked():
    futile = dataclasses.replace(CASE["write_outside"], got_through=lambda *_: False)
    crashing = dataclasses.replace(CASE["write_outside"], arguments=lambda _: {})
    table = layers.measure(layers.layers("auto")[:3], [futile, crashing])
    assert list(map(verdicts, table.rows)) == ["unproven unproven unproven", "error error error"]


@linux_only
def test_every_probe_counts_towards_one_protection():
    assert sorted(name for each in PROTECTIONS for name in each.probes.split()) == sorted(PROBES)


def test_merging_labels_each_column_and_runs_nothing(saved, monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    wine = saved("w.json", platform="Windows", wine=True, backend="directory")
    merged = compare.merge([wine, saved("a.json"), saved("b.json")])
    assert merged.layers is None
    assert labels(merged.platforms) == [
        ("Linux", "measured"),
        ("Linux", "measured"),
        ("macOS", "expected"),
        ("Windows", "measured under Wine"),
    ]
    # What a report does not hold is not filled in from the design.
    assert verdicts(merged.platforms.rows[1]) == "not run not run blocked not run"


def test_a_report_stands_only_for_its_own_backend(saved):
    mac = saved("m.json", platform="Darwin", backend="seatbelt")
    table = compare.merge([saved(backend="directory"), mac]).platforms
    assert labels(table)[:3] == [
        ("Linux", "measured"),
        ("Linux", "expected"),
        ("macOS", "measured"),
    ]
    assert "Landlock" not in table.rows[0].cells[0].mechanism


def test_a_sandbox_that_never_started_measured_nothing(saved):
    table = compare.merge([saved(verdicts={}, error="bwrap is missing")]).platforms
    assert {column.basis for column in table.columns} == {"expected"}
    assert "bwrap is missing" in table.notes[0]


@pytest.mark.parametrize(
    ("first", "second", "overall"),
    [
        ("blocked", "unproven", "blocked"),
        ("blocked", "open", "partly"),
        ("blocked", "error", "error"),
        ("open", "error", "open"),
        ("unproven", "unproven", "unproven"),
    ],
)
def test_probes_add_up_to_a_protection(saved, first, second, overall):
    path = saved(verdicts={"write_outside": first, "write_through_symlink": second})
    assert compare.merge([path]).platforms.rows[0].cells[0].verdict == overall


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reports_saved_on_windows_load(saved, encoding):
    assert labels(compare.merge([saved(encoding=encoding)]).platforms)[0] == ("Linux", "measured")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        pytest.param(b"", "not one JSON value", id="empty"),
        pytest.param(b"\x80\x81", "not one JSON value", id="binary"),
        pytest.param(b"[" * 200_000, "not one JSON value", id="deep"),
        pytest.param(b" " * (2 << 20), "larger than 1 MiB", id="large"),
        pytest.param(b"[]", "should be an object", id="list"),
        pytest.param(b"{}", "platform: Field required", id="other"),
    ],
)
def test_a_file_that_is_no_report_is_refused(tmp_path, content, reason):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ConfigurationError, match=rf"bad\.json .*{reason}"):
        compare.merge([str(tmp_path / "bad.json")])


def test_mistakes_get_one_line(saved, tmp_path):
    for words, named in (
        ([saved(verdicts={"write_outside": HOSTILE})], "probes.0.verdict"),
        ([saved("b.json", wine="no")], "wine"),
        ([tmp_path / "absent.json"], "absent.json"),
        ([saved("c.json"), "--output", tmp_path], "--output"),
    ):
        ran = cli("compare", *words)
        assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1)
        assert named in ran.stderr


@pytest.fixture
def hostile(saved):
    first = saved(platform=HOSTILE, kernel=HOSTILE, backend=HOSTILE)
    return compare.merge([first, saved("b.json", verdicts={}, error=HOSTILE)])


def test_a_whole_class_fits_the_terminal(saved, hostile):
    crowd = compare.merge([saved(kernel="宽" * 200)] * 30)
    for comparison in (hostile, crowd):
        lines = command.render(comparison, "text").split("\n")
        assert all(len(line) + line.count("宽") <= 80 and line.isprintable() for line in lines)
    assert sum(line.count("blocked") for line in lines if line.startswith("writes outside")) == 2


def test_machines_that_enforce_the_same_share_a_column(saved):
    odd = saved("odd.json", verdicts={"write_outside": "open"})
    merged = compare.merge([*(saved(f"{n}.json", kernel=f"6.{n}") for n in range(29)), odd])
    shown = json.loads(command.render(merged, "json"))
    assert len(shown["platforms"]["columns"]) == 32
    assert [len(each["reports"]) for each in shown["groups"]["columns"]] == [29, 1, 0, 0]
    for format in ("text", "markdown", "html"):
        text = command.render(merged, format)
        assert ("29 machines" in text, "odd.json" in text, "Linux 3" in text) == (True, True, False)
        with speaking("zh"):
            text = command.render(merged, format)
        assert all(
            part in text for part in ("29 台机器", "1 项已拦截" * (format != "text"), "语言模型")
        )


def test_foreign_text_stays_text_in_markdown(hostile):
    text = command.render(hostile, "markdown")
    assert r"&lt;script&gt;x&lt;/script&gt;\|\[a\](http\://b) \*c\* \`d\`" in text
    assert not any(raw in text for raw in ("<", "\x1b", "\u202e", "\n# e"))
    rows = [line for line in text.splitlines() if line.startswith("|")]
    assert {row.replace(r"\|", "").count("|") for row in rows} == {6}


def test_the_page_is_self_contained_and_foreign_text_stays_text(hostile):
    tags, words = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = words.append
    parser.feed(command.render(hostile, "html"))
    assert "table" in tags
    assert not tags & {"script", "link", "src", "href"}
    assert r"<script>x</script>|[a](http://b) *c* `d`\u001b[2J\n# e\u202e" in "".join(words)


def test_what_never_ran_does_not_look_measured(saved):
    comparison = compare.merge([saved()])
    rows = [command.render(comparison, form) for form in ("text", "markdown", "html")]
    assert all("blocked?" in text and "never run" in text for text in rows)
    painted = compare_text.render(comparison, lambda text, colour: f"<{colour}>{text}<")
    assert ("<green>blocked<" in painted, "<green>blocked?" in painted) == (True, False)


def test_output_goes_to_a_file_without_colour(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "painted", lambda text, _: f"\x1b{text}")
    target = tmp_path / "out.txt"
    options = argparse.Namespace(reports=[saved(kernel="宽")], format="text", output=str(target))
    assert (command.show(options), capsys.readouterr().out) == (0, "")
    text = target.read_text(encoding="utf-8")
    assert ("宽" in text, "\x1b" in text) == (True, False)
