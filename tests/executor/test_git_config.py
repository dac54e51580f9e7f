"""Our reading of git's config, beside git's own."""

import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.workspace.guards import git_config
from support import need

VALUE = st.lists(
    st.sampled_from(["a", " ", '"', "#", ";", "\\\n", "\\\\", '\\"', "\\t", "=", "[b]"])
)
HEADER = st.sampled_from(["[core]", "[Core] ", '[a "B c\\"]"]\r\n', "[a.B]\n", "# [x]\n", "\n\t"])
LINE = st.tuples(st.sampled_from(["k=", "Key-1 = ", "k\t=\t"]), VALUE.map("".join), st.just("\n"))


@settings(max_examples=400)
@given(st.lists(HEADER | LINE.map("".join), max_size=6))
def test_settings_are_read_as_git_reads_them(pieces):
    need("git")
    text = "\ufeff[s]\n" + "".join(pieces)
    command = ["git", "config", "--file", "-", "--null", "--list"]
    listed = subprocess.run(command, input=text.encode(), capture_output=True, cwd="/").stdout
    theirs = [tuple(each.split("\n", 1)) for each in listed.decode().split("\0")[:-1]]
    assert list(git_config.settings(text))[: len(theirs)] == theirs
