"""Options with which an ordinary program starts another, named in the option's value."""

import re

from fumehood.executor.admission.shell.facts import Facts
from fumehood.executor.admission.shell.words import Word
from fumehood.executor.admission.shell.wrappers import Unwrap

# Program: (short options, long options). A long one may be abbreviated to any length.
_OPTIONS = {
    "diff3": ("", "diff-program"),
    "fd": ("xX", "exec exec-batch"),
    "install": ("", "strip-program"),
    "man": ("HP", "html pager"),
    "rg": ("", "pre hostname-bin"),
    "rsync": ("e", "rsh rsync-path"),
    "sdiff": ("", "diff-program"),
    "sort": ("", "compress-program"),
    "split": ("", "filter"),
    "tar": (
        "FI",
        "checkpoint-action info-script new-volume-script rmt-command rsh-command to-command "
        "use-compress-program",
    ),
    "wget": ("e", "execute use-askpass"),
    "zip": ("T", "unzip-command"),
}


def _starts_program(program: str, words: list[Word], facts: Facts) -> None:
    letters, names = _OPTIONS[program]
    for index, word in enumerate(words):
        # After an option, `--` may be that option's value.
        if word.text == "--" and not (index and words[index - 1].could_be_option):
            break
        doubt = f"{word.shown} could make {program} run another program"
        # tar reads its first argument as options even without a dash.
        text = f"-{word.written.lstrip('-')}" if (program, index) == ("tar", 0) else word.written
        long = re.match(r"--([\w-]+)", word.written)
        short = re.match(rf"-\w*[{letters}]", text) if letters and not long else None
        if short or (long and any(name.startswith(long[1]) for name in names.split())):
            facts.doubts.append(doubt)
        elif word.computed and word.could_be_option:
            if word.multiplies:  # A file can be named like an option.
                facts.doubts.append(f"{doubt}; start the pattern with ./")
            facts.trust(word.inputs, doubt)


PROGRAM_OPTIONS: dict[str, Unwrap] = dict.fromkeys(_OPTIONS, _starts_program)
