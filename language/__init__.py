"""Sentences for people, in English or Chinese. What a model, a log or a program reads is English.

`zh.po` is the gettext catalogue. It is read as it is, so no compiled copy can fall behind it.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import gettext

LANGUAGES = ("en", "zh")
# The locale variables, in the order in which gettext reads them.
_VARIABLES = ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")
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
    """The text in the current language. Values are filled in afterwards, and stay as they are."""
    if isinstance(text, Phrase):
        values, text = dict(text.values), text.template
    if text and current() != "en":
        text = _catalogue(current()).gettext(text)
    filled = {name: _(each) if isinstance(each, Phrase) else each for name, each in values.items()}
    return text.format(**filled) if values else text


def current() -> str:
    name = _chosen or next(filter(None, map(os.environ.get, _VARIABLES)), None) or _of_system()
    return "zh" if name.lower().startswith("zh") else "en"


@contextlib.contextmanager
def speaking(language: str | None) -> Iterator[None]:
    """Sets the whole process's language, since other threads ask the approver. None keeps it."""
    global _chosen
    before, _chosen = _chosen, language or _chosen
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
def _catalogue(language: str) -> "gettext.NullTranslations":
    import gettext
    import io

    import polib

    entries = polib.pofile(os.path.join(os.path.dirname(__file__), f"{language}.po"))
    return gettext.GNUTranslations(io.BytesIO(entries.to_binary()))
