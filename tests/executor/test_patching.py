"""apply_patch's diffs, alone and beside the OpenAI Agents SDK's own reader."""

import collections
import random

import pytest

from fumehood.executor.child.patching import patched

CLASSES = (
    "class A:\n  def f():\n    x\n    y\nclass B:\n  def f():\n    x\n    y\n  def g():\n    z\n"
)


@pytest.mark.parametrize(
    ("before", "diff", "after"),
    [
        ("\ufeffa\r\nb\r\nc", " a\n-b\n+B\n c", "\ufeffa\r\nB\r\nc"),
        ("a\r\nb\nc\r\n", "-b\n+B", "a\r\nB\nc\r\n"),
        ("f:\n x\ng:\n x\n", "@@ g:\n- x\n+ y", "f:\n x\ng:\n y\n"),
        ("x\nx\n", "-x\n+y\n*** End of File", "x\ny\n"),
        ("x\nz\n", "-x\n+y\n*** End of File", "y\nz\n"),
        ("a  \nb\nc\n", "@@ -1,2 +1,2 @@\n a\n-b\n@@\n c\n+d", "a  \nc\nd\n"),
        ("x\nx\nx\n", "@@ -2 +2 @@\n-x\n+y", "x\ny\nx\n"),
        ("a\nb\n", "+c\n*** End of File", "a\nb\nc\n"),
        ("a\nb\n", "-b\n+c\n ", "a\nc\n"),
        ("a\nb\n", "@@ no such line\n-a", "b\n"),
        (CLASSES, "@@ class B\n@@ def f\n-    y", CLASSES.replace("    y\n  def g", "  def g")),
    ],
)
def test_patch_changes_only_the_lines_that_it_names(before, diff, after):
    assert patched(before, diff) == after


@pytest.mark.parametrize(
    ("before", "diff", "reason"),
    [
        ("a\n", "-b", "does not have"),
        ("a\n", " a", "changes nothing"),
        ("a\nb\n", "@@\n+c", "nothing says where"),
        ("x\nx\n", "@@ no such line\n-x", "more than one place"),
        (CLASSES, "@@ class A:\n@@   def g():\n-    z", "each inside the one before"),
        (CLASSES, "@@ class A:\n-    z", "under 'class A:'"),
        (CLASSES, "@@   def f():\n-    x\n@@   def f():\n-    y", "more than one place"),
    ],
)
def test_patch_with_no_certain_place_is_refused(before, diff, reason):
    with pytest.raises(ValueError, match=reason):
        patched(before, diff)


def generated(rng):
    """A file whose methods are much alike, a patch, the intended file, and whether the patch
    names the class of each hunk."""
    names_class = rng.random() < 0.5
    before, diff, after = [], [], []
    for owner in "ABC":
        before.append(f"class {owner}:")
        after.append(before[-1])
        for method in rng.sample("fghk", 3):
            header = f"    def {method}(self):"
            before.append(header)
            after.append(header)
            for step in rng.sample(range(6), 4):
                line = f"        step_{step}()"
                before.append(line)
                if rng.random() < 0.06:
                    after.append(f"        changed_{len(diff)}()")
                    diff += [f"@@ class {owner}:"] * names_class
                    diff += [f"@@ {header}", f"-{line}", f"+{after[-1]}"]
                else:
                    after.append(line)
    return *("".join(f"{line}\n" for line in each) for each in (before, diff, after)), names_class


def outcome(apply, before, diff, intended):
    try:
        return "intended" if apply(before, diff) == intended else "elsewhere"
    except ValueError:
        return "refused"


def test_patch_that_names_its_class_and_method_lands_there():
    cases = [generated(random.Random(seed)) for seed in range(400)]
    outcomes = [outcome(patched, *case[:3]) for case in cases if case[1] and case[3]]
    assert set(outcomes) == {"intended"}


def compared(count):
    from agents import apply_diff

    cases = [generated(random.Random(seed))[:3] for seed in range(count)]
    return collections.Counter(
        (outcome(patched, *case), outcome(apply_diff, *case)) for case in cases if case[1]
    )


def test_no_patch_lands_elsewhere_that_the_sdk_places_rightly():
    pytest.importorskip("agents")
    pairs = compared(600)
    assert pairs["intended", "intended"] > 100
    assert not pairs["elsewhere", "intended"]
