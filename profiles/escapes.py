"""What a program's escape sequences do to the user's terminal. This module only reads bytes."""

import re

# Cursor keys, reverse video, origin, the alternate screens, reports of the mouse, focus, theme and
# size, bracketed paste and held drawing are off in a shell. Wrapping and the cursor are on.
_OFF = (1, 5, 6, 9, 47, 66, *range(1000, 1007), 1015, 1016, 1047, 1049, 2004, 2026, 2031, 2048)
_DEFAULTS = {b"%d" % mode: b"l" for mode in _OFF} | {b"7": b"h", b"25": b"h"}
_PRIVATE_MODES = re.compile(rb"\x1b\[\?([\d;]+)([hl])")
# Other settings: what sets each, and what takes it back.
_SETTINGS = (
    (re.compile(rb"\x1b\[[\d;:]+m"), b"\x1b[m"),  # Colours and styles.
    (re.compile(rb"\x1b\[\d+;\d+r"), b"\x1b7\x1b[r\x1b8"),  # The scrolling region.
    (re.compile(rb"\x1b\[\d q"), b"\x1b[0 q"),  # The cursor's shape.
    (re.compile(rb"\x1b\[[>=][\d;]+u"), b"\x1b[<99u"),  # Kitty's keyboard protocol.
    (re.compile(rb"\x1b\[>4;[12]m"), b"\x1b[>4m"),  # Xterm's modified keys.
    (re.compile(rb"\x1b="), b"\x1b>"),  # The keypad.
    (re.compile(rb"\x1b\(0"), b"\x1b(B"),  # Line-drawing characters.
)
_KEYBOARD = re.compile(rb"\x1b(\[[<>=][\d;]*u|\[>4[\d;]*m|[=>])")
_LONGEST_SEQUENCE = 4096

# Colours, and moving or erasing. No terminal answers these.
_DRAWING = rb"\x1b(?:\[[\d;:]*[A-HJKdfm]|\[\?25[hl]|\(B|[78])"
_STRING = rb"\x1b[\]PX^_][^\x07\x1b]*"
# A terminal may answer any other escape, an ENQ, or an 8-bit control in UTF-8. The group takes that
# control's first byte even alone, as a removal could otherwise join it to a second.
_NOT_DRAWING = re.compile(
    rb"(?!%b)(?:\x1b\[[ -?]*[@-~]|%b(?:\x07|\x1b\\)|\x1b(?:[ -/]*[0-~])?)" % (_DRAWING, _STRING)
    + rb"|\x05|(\xc2(?:[\x80-\x9f]|(?=[\x05\x1b])|\Z))"
)
# The end of an output that stops inside a sequence, or inside a character.
_UNFINISHED = re.compile(
    rb"(?:%b\x1b?|\x1b\[[ -?]*|\x1b[ -/]*" % _STRING
    + rb"|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)


class Screen:
    """Follows the output that a terminal gets, so that its settings can be taken back."""

    def __init__(self) -> None:
        # Whether the terminal may have been asked something.
        self.may_answer = False
        self._modes: dict[bytes, bytes] = {}
        self._resets: dict[bytes, None] = {}
        self._keyboard: dict[bytes, bytes] = {}
        self._unfinished = b""

    @property
    def is_between_sequences(self) -> bool:
        return not self._unfinished

    def feed(self, chunk: bytes) -> None:
        text, self._unfinished = _split(self._unfinished + chunk)
        self.may_answer = self.may_answer or bool(_NOT_DRAWING.search(text))
        for numbers, state in _PRIVATE_MODES.findall(text):
            self._modes.update((each, state) for each in numbers.split(b";") if each in _DEFAULTS)
        self._resets.update((reset, None) for setting, reset in _SETTINGS if setting.search(text))
        for found in _KEYBOARD.finditer(text):
            self._keyboard[found[0][-1:].strip(b"=>")] = found[0]

    def undoing(self) -> bytes:
        """What gives the terminal back as a shell expects it."""
        cancel = b"" if self.is_between_sequences else b"\x18\x1b\\"
        modes = (b"\x1b[?" + mode + _DEFAULTS[mode] for mode in self._changed_modes())
        # Each screen has its own keyboard protocol, so the alternate screen is left last.
        return b"".join([cancel, *self._resets, *modes])

    def redoing(self) -> bytes:
        """What a program that goes on after `undoing` still counts on."""
        modes = (b"\x1b[?" + mode + self._modes[mode] for mode in self._changed_modes())
        return b"".join([*modes, *self._keyboard.values()])

    def _changed_modes(self) -> list[bytes]:
        return [mode for mode, state in self._modes.items() if state != _DEFAULTS[mode]]


class DrawingOnly:
    """Takes from an output all that a terminal could answer. The shell would read the answer."""

    def __init__(self) -> None:
        self._unfinished = b""

    def filter(self, chunk: bytes) -> bytes:
        text, self._unfinished = _split(self._unfinished + chunk)
        return _NOT_DRAWING.sub(lambda found: b"?" if found[1] else b"", text)


def _split(output: bytes) -> tuple[bytes, bytes]:
    """The part that is complete, and the sequence or character that the next chunk continues."""
    last_escape = output.rfind(b"\x1b", 0, -1)
    found = _UNFINISHED.search(output, last_escape if last_escape >= 0 else max(0, len(output) - 3))
    end = found.start() if found else len(output)
    rest = output[end:]
    # Of a long sequence, only the start and the end decide how it goes on.
    return output[:end], rest if len(rest) <= _LONGEST_SEQUENCE else rest[:2] + rest[-2:]
