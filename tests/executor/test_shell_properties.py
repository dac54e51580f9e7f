"""The analysis against bashlex, tree-sitter-bash, and bash running stand-in programs."""

import shlex
import shutil
import subprocess

import bashlex
import pytest
import tree_sitter
import tree_sitter_bash
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fumehood.executor.admission.shell.analysis import analyse
from fumehood.executor.admission.shell.rules import LineVerdict, TerminalRules
from support import codes, need, write

NAMES = st.sampled_from(["aa", "bb", "cc", "dd"])
JOINS = ["{}; {}", "{} | {}", "{} && {}", "{} || {}", "( {} ); {}", "if {}; then {}; fi"]
# No slashes, loops or functions, so that whatever they spell stays in its folder and ends.
SCRAPS = [
    *("aa", "bb", " aa ", " bb ", " ", "\n", ";", "|", "&&", "#", "\\", "'", '"', "`", "$", "$'"),
    *("$(", ")", "${v:-", "}", "{ ", "$((", "))", "[[ ", " ]]", "v=", "$v", "eval ", "\\\n", "! "),
    *("<<E", "<<'E'", "\nE\n", "<<<", "$(bb)", "`bb`", "'bb'", "[", "]", ","),
]
SCRAMBLED = st.lists(st.sampled_from(SCRAPS), max_size=8).map("".join)
FRAMES = ["{}", "aa {}", 'aa "{}"', "aa <<E\n{}\nE", "aa $(aa {})", 'aa "${{v:-{}}}"', "aa `aa {}`"]


def grown(lines):
    return st.one_of(
        st.builds(str.format, st.sampled_from(JOINS), lines, lines),
        st.builds("{} $( {})".format, NAMES, NAMES),
        st.builds("{} `{}` `{}`".format, NAMES, NAMES, NAMES),
        st.builds("{} {}".format, NAMES, lines.map(shlex.quote)),
    )


LINES = st.recursive(NAMES, grown, max_leaves=8)


class Programs(bashlex.ast.nodevisitor):
    def __init__(self):
        self.names = set()

    def visitcommand(self, node, parts):
        self.names.add(parts[0].word)


def programs(line):
    return {command[0].text for command in analyse(line).commands}


@given(LINES)
def test_bashlex_finds_the_same_programs(line):
    assume("'\"'" not in line)  # bashlex looks for substitutions inside such quotes.
    theirs = Programs()
    for tree in bashlex.parse(line):
        theirs.visit(tree)
    assert programs(line) == theirs.names
    assert TerminalRules(sorted(theirs.names), [], []).judge(line) == LineVerdict([])


@given(LINES)
def test_tree_sitter_finds_no_program_that_we_miss(line):
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    nodes = [parser.parse(line.encode()).root_node]
    for node in nodes:
        nodes += node.children
    theirs = {node.text.decode() for node in nodes if node.type == "command_name"}
    assert theirs
    # It reads two backquoted substitutions in a row as one odd name.
    assert set(filter(str.isalpha, theirs)) <= programs(line)


def test_text_that_crashes_tree_sitter_is_only_a_word_to_us():
    assert codes(TerminalRules(["aa"], [], []).judge("{\U0010ffff")) == ["program_not_allowed"]


@pytest.fixture(scope="module")
def run_by_bash(tmp_path_factory):
    """Which of the stand-ins a line runs. They are all that is on its PATH."""
    need("bash")
    folder = tmp_path_factory.mktemp("bash")
    record = folder / "record"
    for name in ("aa", "bb"):
        write(folder / "bin" / name, f"#!/bin/sh\necho {name} >>'{record}'\n", 0o755)

    def run(line):
        write(record)
        subprocess.run(
            [shutil.which("bash"), "--noprofile", "--norc", "-c", line],
            cwd=folder,
            env={"PATH": str(folder / "bin")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=False,
        )
        return set(record.read_text().split())

    assert run("aa `bb`") == {"aa", "bb"}
    return run


@settings(max_examples=1500)
@given(st.builds(str.format, st.sampled_from(FRAMES), SCRAMBLED))
def test_bash_runs_nothing_that_was_neither_seen_nor_doubted(run_by_bash, line):
    if not analyse(line).doubts:
        assert run_by_bash(line) <= programs(line)


@given(st.text(st.characters(min_codepoint=1)))
def test_quoted_text_is_never_a_command(text):
    verdict = TerminalRules(["echo"], [], []).judge(f"echo {shlex.quote(text)}")
    assert verdict == LineVerdict([])


def spellings(word):
    def letter(each):
        forms = [each, f"\\{each}", f"'{each}'", f'"{each}"', f"$'\\x{ord(each):x}'", f"{each}''"]
        return st.sampled_from(forms)

    return st.tuples(*map(letter, word)).map("".join)


@given(
    spellings("git"),
    spellings("push"),
    st.lists(st.sampled_from(["env A=1 {}", "nice {}", "sh -c {}", "eval {}"]), max_size=4),
)
def test_a_denied_command_is_found_in_any_spelling(program, subcommand, wrappers):
    line = f"{program} {subcommand}"
    for wrapper in wrappers:
        line = wrapper.format(shlex.quote(line) if wrapper.startswith(("sh", "eval")) else line)
    assert codes(TerminalRules(None, [], ["git push"]).judge(line)) == ["denied_command"]


WRAPPER_WORDS = "env xargs find sh git trap read declare flock test -c -I -exec -o -- - = {} + $a *"


@settings(max_examples=500)
@given(st.text() | st.lists(st.sampled_from([*WRAPPER_WORDS.split(), *SCRAPS])).map(" ".join))
def test_no_text_raises_or_hides_the_command_before_it(text):
    verdict = TerminalRules(["aa"], ["x"], ["git push -f"]).judge(f"rm\n{text}")
    assert "\0" in text or "'rm'" in verdict.findings[0].message
