"""File systems on which several spellings name one file, as on macOS and Windows.

Rules compare paths as text. So a path is first given the spelling that its folders list.
"""

import os
import re
import unicodedata


def composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def retyped(text: str) -> str:
    """Pasted text as a keyboard gives it: composed accents, plain spaces, no invisible marks."""
    if text.isascii():
        return text
    # Marks alone stay, since an empty pattern would match everything.
    seen = "".join(each for each in text if unicodedata.category(each) != "Cf") or text
    return re.sub(r"(?<=\S)\s(?=\S)", " ", composed(seen))


def fold(text: str) -> str:
    """The same for names that a file system may take for one. Some pass over invisible marks."""
    if text.isascii():
        return text.lower()
    plain = unicodedata.normalize("NFD", text).casefold()
    return composed("".join(each for each in plain if unicodedata.category(each) != "Cf"))


def real_path(path: str, *, strict: bool = False, known: str | None = None) -> str:
    """`os.path.realpath`, spelled as it is on disk. `known` is a folder that already is."""
    real = os.path.realpath(path, strict=strict)
    is_beneath = known is not None and real.startswith(known + os.sep)
    root = f"{known if is_beneath else os.path.splitdrive(real)[0]}{os.sep}"
    relative = Spellings(root).of(real[len(root) :].replace(os.sep, "/"))
    return os.path.join(root, relative.replace("/", os.sep))


def has_other_spellings(root: str, relative: str) -> bool:
    """Whether any step of the path, so far as it exists, lies in a folder that folds names."""
    for name in relative.split("/"):
        if _is_ambiguous(root, name):
            return True
        root = os.path.join(root, name)
    return False


class Spellings:
    """Lists each folder once, so it is good only while nothing is renamed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._listed: dict[str, tuple[set[str], dict[str, str]]] = {}

    def of(self, relative: str) -> str:
        """A name that leads to nothing stays as it is."""
        folder, names = self._root, []
        for name in relative.split("/"):
            names.append(self._name_in(folder, name) if _is_ambiguous(folder, name) else name)
            folder = os.path.join(folder, names[-1])
        return "/".join(names)

    def _name_in(self, folder: str, name: str) -> str:
        if folder not in self._listed:
            try:
                names = set(os.listdir(folder))
            except OSError:
                return name
            self._listed[folder] = names, {fold(each): each for each in names}
        names, by_fold = self._listed[folder]
        if name in names:
            return name
        # The file system's own table may differ from ours, so identity has the last word.
        likely = [by_fold[fold(name)]] if fold(name) in by_fold else names
        return next((each for each in likely if _is_same(folder, name, each)), name)


def _is_ambiguous(folder: str, name: str) -> bool:
    """Far cheaper than listing the folder, which most file systems never need."""
    others = {name.swapcase()}
    if not name.isascii():
        others |= {fold(name), composed(name), unicodedata.normalize("NFD", name)}
    return any(_is_same(folder, name, other) for other in others - {name})


def _is_same(folder: str, name: str, other: str) -> bool:
    try:
        return os.path.samestat(*(os.lstat(os.path.join(folder, each)) for each in (other, name)))
    except (OSError, ValueError):
        return False
