"""Reads a learner's name out of the name of a folder or an archive. Pure."""

import re
import unicodedata
from collections.abc import Iterable

_NUMBER = "(?:[0-9]{1,2}(?![0-9])|[一二三四五六七八九十]+)"
# Words that say which exercise or which copy it is, and not whose.
_LABEL = (
    rf"(?<![a-z])(?:lab|exercise|ex|week|hw|homework|assignment|v)[ _-]?{_NUMBER}"
    r"|(?<![a-z])(?:lab|copy|backup|final|old|report|late|resubmission|resubmitted)(?![a-z])"
    rf"|第{_NUMBER}[次周课]|(?:实验|练习|作业)(?:报告|[ _-]?{_NUMBER})?"
    r"|副本|备份|最终版|修改版|补交|重交|\([0-9]\)"
    r"|_[0-9]+_assignsubmission_file"  # Moodle's download adds a number that is not the learner's.
)


def without_labels(name: str, exercises: Iterable[str]) -> str:
    """Leaves `wang` of `wang-lab2 (1)`, and nothing of `lab2`."""
    titles = "".join(rf"(?<![a-z0-9]){re.escape(each)}(?![a-z0-9])|" for each in exercises)
    name = unicodedata.normalize("NFKC", name)
    name = re.sub(titles + _LABEL, "", name, flags=re.IGNORECASE)
    return name.replace("()", "").strip(" _-.")


def name_key(name: str) -> str:
    """Equal for names that differ only in case, character width or what parts their words."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<!\d)[\s_-]+|[\s_-]+(?![\d\s_-])", "", plain)


def mentions(name: str, learner: str) -> bool:
    """Whether whole words of the name spell the learner's: "12" does not mention "1"."""
    words, wanted = _words(name), "".join(_words(learner))
    spans = ((start, end) for end in range(len(words) + 1) for start in range(end))
    return name == learner or any("".join(words[start:end]) == wanted for start, end in spans)


def _words(name: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.findall(r"\d+|[\u3400-\u9fff]+|[^\W\d_\u3400-\u9fff]+", plain)
