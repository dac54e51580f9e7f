"""Sentences for people, in English or Chinese. What a model, a log or a program reads is English.

`zh.po` is the gettext catalogue of the sentences that go through `_`. `zh-stored.po` has the
messages and words that results, errors and the log hold in English, and that are translated only as
they are shown. Both are read as they are, so no compiled copy can fall behind them.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fumehood.language.templates import Templates

LANGUAGES = ("en", "zh")
# The locale variables, in the order in which gettext reads them.
_VARIABLES = ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")
# A value with one of these names is a message itself. Any other value stays as it is.
NESTED = frozenset({"reason", "problem", "other", "doubt", "hint"})
_chosen: str | None = None


class Phrase(str):
    """English text that can still be translated, though its values have been filled in."""

    template: str
    values: Mapping[str, object]


def N_(template: str, /, **values: object) -> str:
    """Marks a sentence that stays English until it is passed to `_`."""
    phrase = Phrase(template.format(**values) if values else template)
    phrase.template, phrase.values = template, values
    return phrase


# This notice is shown in every language but English.
MODEL_WRITTEN = N_("A language model wrote this translation.")


def _(text: str, /, **values: object) -> str:
    """The text in the current language, with its values filled in."""
    if isinstance(text, Phrase):
        values, text = dict(text.values), text.template
    if current() != "en":
        text = _catalogue(current()).get(text) or text
    for name, value in values.items():
        if isinstance(value, Phrase) or (name in NESTED and isinstance(value, str)):
            values[name] = translated(value)
    return text.format(**values) if values else text


def translated(message: str) -> str:
    """A message from a result, an error or the log. An unknown one stays English."""
    if isinstance(message, Phrase):
        return _(message)
    return message if current() == "en" else _templates(current()).translate(message)


def term(word: str) -> str:
    """A fixed word of results and the log, such as a status or a kind of change."""
    return word if current() == "en" else _catalogue(f"{current()}-stored", "term").get(word, word)


def glossed(word: str) -> str:
    """The term and then the English word, which people need for options and for predictions."""
    return word if term(word) == word else f"{term(word)} {word}"


def current() -> str:
    name = _chosen or next(filter(None, map(os.environ.get, _VARIABLES)), None) or _of_system()
    return "zh" if name.lower().startswith("zh") else "en"


def speak(language: str | None) -> None:
    """Sets the whole process's language, since other threads ask the approver. None keeps it."""
    global _chosen
    _chosen = language or _chosen


@contextlib.contextmanager
def speaking(language: str | None) -> Iterator[None]:
    """As `speak`, for one block."""
    global _chosen
    before = _chosen
    speak(language)
    try:
        yield
    finally:
        _chosen = before


def _of_system() -> str:
    if sys.platform != "win32":
        return ""
    import ctypes
    import locale

    return locale.windows_locale.get(ctypes.windll.kernel32.GetUserDefaultUILanguage(), "")


@functools.cache
def _entries(name: str) -> list[tuple[str | None, str, str]]:
    import polib

    entries = polib.pofile(os.path.join(os.path.dirname(__file__), f"{name}.po"))
    return [(entry.msgctxt, entry.msgid, entry.msgstr) for entry in entries]


@functools.cache
def _catalogue(name: str, context: str | None = None) -> dict[str, str]:
    return {english: text for kind, english, text in _entries(name) if kind == context}


@functools.cache
def _templates(language: str) -> "Templates":
    from fumehood.language.templates import Templates

    stored, marked = _catalogue(f"{language}-stored"), _catalogue(language)
    return Templates({english: text or marked[english] for english, text in stored.items()}, NESTED)
