import hashlib
import io

from hypothesis import given
from hypothesis import strategies as st

from fumehood.workspace.paths.nodes import Change, Node
from fumehood.workspace.publishing.diffs import unified_diff


def diff(old, new):
    before, after = ("".join(f"{line}\n" for line in lines).encode() for lines in (old, new))
    nodes = [Node("file", 0o644, hashlib.sha256(data).hexdigest()) for data in (before, after)]
    openers = (lambda _: io.BytesIO(before), lambda _: io.BytesIO(after))
    return unified_diff([Change("f", *nodes)], *openers).splitlines()


@given(st.lists(st.sampled_from("abc"), max_size=30), st.data())
def test_diff_turns_the_old_file_into_the_new(old, data):
    start = data.draw(st.integers(0, len(old)))
    end = data.draw(st.integers(start, len(old)))
    new = old[:start] + data.draw(st.lists(st.sampled_from("abx"), max_size=5)) + old[end:]
    patched, position = [], 0
    for line in diff(old, new)[2:]:
        if line.startswith("@@"):
            first, count = map(int, line.split()[1][1:].split(","))
            patched += old[position : (position := first - (count > 0))]
            continue
        if line[0] != "+":
            assert old[position] == line[1:]
            position += 1
        if line[0] != "-":
            patched.append(line[1:])
    assert patched + old[position:] == new


def test_small_edit_to_a_long_file_is_a_small_diff():
    old = list(range(30_000))
    shown = diff(old, [*old[:15_000], "new", *old[15_001:]])
    assert (shown[2], len(shown)) == ("@@ -14998,7 +14998,7 @@", 11)
