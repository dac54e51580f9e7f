"""Git's global options, and the ways in which a git command line runs another command."""

import re
from itertools import pairwise

from fumehood.executor.admission.shell.facts import Facts
from fumehood.executor.admission.shell.options import Options
from fumehood.executor.admission.shell.words import ParseError, Word
from fumehood.executor.admission.shell.wrappers import Inner, Script, joined

GLOBAL_OPTIONS = Options(
    "h p P v bare glob-pathspecs html-path icase-pathspecs info-path literal-pathspecs man-path "
    "no-advice no-optional-locks no-pager no-replace-objects noglob-pathspecs paginate",
    "c C attr-source config-env git-dir namespace work-tree",
    "exec-path",
)
_INERT_SETTING = re.compile(
    r"(?:advice|color|init|log|safe|status|user)\.|(?:commit|tag)\.gpgsign"
    r"|core\.(?:autocrlf|filemode|quotepath|pager=(?:cat)?\Z)",
    re.IGNORECASE,
)
_RENAMING_SETTING = re.compile(r"alias\b|include|help\.autocorrect", re.IGNORECASE)
# Subcommand: how its options that name a program begin.
_PROGRAM_OPTIONS = {
    **dict.fromkeys(("fetch", "ls-remote", "pull"), "--upl|--exe"),
    **dict.fromkeys(("difftool", "rebase"), "--ex|-[a-zA-Z]*x"),
    **dict.fromkeys(("archive", "push"), "--exe|--rece"),
    "clone": "--u|--con|-[a-zA-Z]*[uc]",
    "filter-branch": "--.*filter|--setup",
    "grep": "--op|-[a-zA-Z]*O",
}


def unwrap(program: str, words: list[Word], facts: Facts) -> Inner:
    given, rest = GLOBAL_OPTIONS.split(program, words)
    if "config-env" in given or ("exec-path" in given and given["exec-path"].text):
        raise ParseError("git is told where to find its settings or its programs")
    for option, value in pairwise(words[: len(words) - len(rest)]):
        if option.text == "-c" and not _INERT_SETTING.match(value.text):
            facts.doubts.append(f"the git setting {value.shown} could run another command")
    subcommand, arguments = joined(rest[:1]), rest[1:]
    if subcommand == "config":
        operands = [word for word in arguments if not word.text.startswith("-")]
        if any(word.computed or _RENAMING_SETTING.match(word.text) for word in operands[:-1]):
            raise ParseError("git config could give a subcommand another name")
    elif subcommand == "bisect" and joined(arguments[:1]) == "run":
        yield arguments[1:]
    elif subcommand == "submodule":
        texts = [word.text for word in arguments]
        if "foreach" in texts:
            after = arguments[texts.index("foreach") + 1 :]
            yield Script(joined(Options("q quiet recursive").split(program, after)[1]))
    elif subcommand in _PROGRAM_OPTIONS:
        pattern = _PROGRAM_OPTIONS[subcommand]
        if any(re.match(pattern, word.text) for word in arguments):
            raise ParseError(f"the commands that git {subcommand} runs cannot be analysed")
