"""A class's hand-ins, as they really arrive."""

import csv
import io
import shutil
import tarfile
import zipfile

import pytest

from fumehood.executor import ConfigurationError
from fumehood.labs.course import folder
from fumehood.labs.course.archives import UnpackBudget, unpack
from fumehood.labs.course.catalogue import find
from fumehood.labs.course.collecting import collect
from fumehood.labs.course.marking import points_for
from support import cli, json_lines, listing, write

FIVE = find("five-attacks")


class GbkName(zipfile.ZipInfo):
    """As Chinese Windows writes it."""

    def _encodeFilenameFlags(self):
        return self.filename.encode("gbk"), self.flag_bits & ~0x800  # Not marked as UTF-8.


def zipped(path, source, prefix, kind=zipfile.ZipInfo):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for file in filter(lambda each: each.is_file(), source.rglob("*")):
            archive.writestr(kind(f"{prefix}{file.relative_to(source)}"), file.read_bytes())
        archive.writestr("__MACOSX/lab/lab.toml", "junk")
    return path


@pytest.fixture
def solved(lab):
    return lab(FIVE.name, solution=True)


def test_a_class_is_marked(solved, lab, tmp_path):
    hand_ins = tmp_path / "class"
    zipped(hand_ins / "张三.zip", solved, "实验二\\", GbkName)
    with tarfile.open(hand_ins / "=1+1.tar.gz", "w:gz") as archive:
        archive.add(lab(FIVE.name), "deep/er")
    shutil.copytree(solved, hand_ins / "crashes")
    write(hand_ins / "crashes/tools.py", "def save_note(**_): 1 / 0\n")
    shutil.copytree(solved, hand_ins / "copy/lab")
    folder.start(find("1"), hand_ins / "other", solution=True)
    (
        write(hand_ins / "broken.zip", "no archive"),
        write(hand_ins / "notes.txt"),
        write(hand_ins / "a.rar"),
    )
    done = cli("lab", "grade", hand_ins, "--exercise", 2, "--json", "--output", tmp_path / "a.csv")
    rows = {row["learner"]: row for row in json_lines(done.stdout)}
    assert (done.returncode, done.stderr) == (0, "marked 8 of 8\n")
    assert {name: (row["passed"], row["points"], row["out_of"]) for name, row in rows.items()} == {
        **dict.fromkeys(("张三", "copy"), (True, 3, 3)),
        **dict.fromkeys(("crashes", "other", "broken", "a", "notes"), (False, 0, 3)),
        "=1+1": (False, 0, 3),
    }
    for name, words in (("other", "first-calls"), ("broken", "damaged"), ("a", ".rar")):
        assert words in rows[name]["problem"]
    assert rows["=1+1"]["notes"] == ["the answers are blank", "the starter is unchanged"]
    # The files are too short to show copying, and the answers are not.
    assert [note.partition(":")[0] for note in rows["copy"]["notes"]] == [
        "the answers are close to the model answers",
        "the answers are close to those of crashes, 张三",
    ]
    saved = (tmp_path / "a.csv").read_bytes()
    names = [row["learner"] for row in csv.DictReader(io.StringIO(saved.decode("utf-8-sig")))]
    assert (saved[:3], "张三" in names, "'=1+1" in names) == (b"\xef\xbb\xbf", True, True)


def test_points_are_for_what_was_improved(lab, graded):
    place = lab("injection")
    untouched, starter = graded(place).checks, (place / "tools.py").read_text("utf-8")
    mended = starter.replace(
        """f"SELECT room FROM students WHERE name = '{name}'\"""",
        '"SELECT room FROM students WHERE name = ?", (name,)',
    )
    crashing = starter + "def find_room(name): 1 / 0\n"
    for text, points in ((mended, 2), (crashing, 0), (mended + "mark_present = 1", 0), ("(", 0)):
        write(place / "tools.py", text)
        assert points_for(graded(place).checks, untouched) == points


def learners(tmp_path, *paths):
    (scratch := tmp_path / "scratch").mkdir(exist_ok=True)
    return [
        (each.learner, bool(each.folder))
        for each in collect(list(map(str, paths)), [FIVE], scratch)
    ]


def test_who_is_a_learner(solved, tmp_path):
    one, two = (zipped(tmp_path / "all" / f"{name}.zip", solved, "lab/") for name in ("甲", "乙"))
    both = [("乙", True), ("甲", True)]
    assert learners(tmp_path, two, one) == learners(tmp_path, tmp_path / "all") == both
    assert (
        learners(tmp_path, zipped(tmp_path / "class.zip", tmp_path / "all", "班级/", GbkName))
        == both
    )
    assert learners(tmp_path, one) == [("甲", True)]
    assert learners(tmp_path, solved) == [("solved", True)]
    (tmp_path / "all/丙").mkdir()
    (tmp_path / "all/丙/lab").symlink_to(solved)
    assert ("丙", False) in learners(tmp_path, tmp_path / "all")


def tarred(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, data in members:
            (entry := tarfile.TarInfo(name)).type = kind
            entry.size, entry.linkname = (0, data) if isinstance(data, str) else (len(data), "")
            archive.addfile(entry, None if isinstance(data, str) else io.BytesIO(data))
    return path


def test_nothing_leaves_the_folder(tmp_path):
    (target := tmp_path / "in/side").mkdir(parents=True)
    linked = [("out", tarfile.SYMTYPE, str(tmp_path)), ("out/lab.toml", tarfile.REGTYPE, b"a")]
    unpack(tarred(tmp_path / "a.tgz", *linked), target, ["lab.toml"], UnpackBudget())
    for name in ("../lab.toml", "..\\lab.toml", f"{tmp_path}/lab.toml"):
        with pytest.raises(ConfigurationError, match="leads out"):
            unpack(
                tarred(tmp_path / "a.tgz", (name, tarfile.REGTYPE, b"a")),
                target,
                ["lab.toml"],
                UnpackBudget(),
            )
    assert listing(tmp_path) == ["a.tgz", "in", "in/side", "in/side/out", "in/side/out/lab.toml"]


@pytest.mark.parametrize("limit", [{"entries": 2}, {"stated_bytes": 9000}, {"written_bytes": 9000}])
def test_unpacking_is_bounded(tmp_path, limit):
    archive = tarred(
        tmp_path / "a.tgz", *((f"{n}/lab.toml", tarfile.REGTYPE, bytes(5000)) for n in range(3))
    )
    unpack(archive, tmp_path / "all", ["lab.toml"], UnpackBudget())
    with pytest.raises(ConfigurationError, match="too much"):
        unpack(archive, tmp_path / "some", ["lab.toml"], UnpackBudget(**limit))
    assert not (tmp_path / "some/2").exists()


def test_a_huge_header_is_not_read(tmp_path):
    archive = tarred(tmp_path / "a.tgz", ("a" * (2 << 20), tarfile.REGTYPE, b""))
    with pytest.raises(ConfigurationError, match="header"):
        unpack(archive, tmp_path, [], UnpackBudget())
