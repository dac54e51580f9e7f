"""Reads words: quotes, escapes and expansions. One pass, and it never goes back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from fumehood.audit.text import quoted
from fumehood.executor.admission.shell.facts import Facts
from fumehood.executor.admission.shell.words import (
    HOLE,
    INPUT,
    NAME,
    PRODUCED,
    ParseError,
    Word,
    WordBuilder,
    decode_escapes,
)

CONTINUATION = "\\\n"
_DEEPEST = 32

_WORD_START = re.compile(r"[^ \t\n;&|()<>]|[<>]\(")
_PLAIN = re.compile(r"[^ \t\n;&|()<>\\'\"`$]+")
_PLAIN_IN_QUOTES = re.compile(r'[^\\"`$]+')
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_ESCAPE_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_PARAMETER = re.compile(rf"\$({NAME}|[-0-9@*#?$!])")
_BRACED_PARAMETER = re.compile(rf"\$\{{([#!]?)({NAME}|[0-9]+|[-@*#?$!])(\[[@*]\])?")
_SUBSTRING = re.compile(r":(?![-=?+])")
_INERT_QUOTES = re.compile(r"""'[^'$`"}\\]*'|\$'(?:\\[nrt]|[\w ])*+'""")
_ALWAYS_NUMBERS = frozenset("#?$!")


class Scanner(ABC):
    def __init__(self, text: str, facts: Facts, depth: int = 0) -> None:
        self.text = text
        self.facts = facts
        self.depth = depth
        self.position = 0

    @abstractmethod
    def script(self) -> None:
        """Read commands to the end of the text."""

    @abstractmethod
    def substitution(self) -> None:
        """Read commands up to and including a closing parenthesis."""

    def at(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.position)

    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def at_word(self) -> bool:
        return bool(_WORD_START.match(self.text, self.position))

    def skip(self, text: str) -> bool:
        if found := self.at(text):
            self.position += len(text)
        return found

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def expect(self, text: str) -> None:
        if not self.skip(text):
            raise self.unexpected()

    def need(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise self.unexpected()

    def unexpected(self) -> ParseError:
        rest = self.text[self.position : self.position + 30]
        place = f"at {quoted(rest)}" if rest else "because it ends too early"
        return ParseError(f"the shell command cannot be parsed {place}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self.depth >= _DEEPEST:
            raise ParseError(f"the shell command nests more than {_DEEPEST} levels deep")
        self.depth += 1
        yield
        self.depth -= 1

    def word(self) -> Word:
        if not self.at_word():
            raise self.unexpected()
        start = self.position
        builder = WordBuilder()
        while self.at_word():
            if plain := self.take(_PLAIN):
                builder.add_unquoted(plain[0])
            elif self.skip(CONTINUATION):
                if self.at_word() or self.at("<", ">"):
                    # The halves could join into a keyword, an assignment or a redirection.
                    self.facts.doubts.append("a backslash continues the line inside a word")
            elif self.skip("\\"):
                builder.parts.append(self._character() if not self.at_end() else "\\")
            elif not self._quotes(builder) and not self._expansion(builder, in_quotes=False):
                builder.add_unquoted(self._character())
        source = self.text[start : self.position]
        if source.startswith("~") and "/" not in source:
            return Word(HOLE, source, frozenset({"HOME", "PWD", "OLDPWD", *builder.inputs}))
        return builder.finish(source)

    def here_document(self) -> None:
        builder = WordBuilder()
        while not self.at_end():
            self._quoted_piece(builder, "$`\\")

    def arithmetic(self, closer: str) -> None:
        start = self.position
        builder = WordBuilder()
        open_brackets = 0
        with self.nested():
            while open_brackets or not self.at(closer):
                if self.at("'", "\\") or open_brackets < 0:
                    raise self.unexpected()
                if not self._quotes(builder) and not self._expansion(builder, in_quotes=True):
                    character = self._character()
                    builder.parts.append(character)
                    open_brackets += (character in "([") - (character in ")]")
        self.facts.evaluate(builder.finish(self.text[start : self.position]))
        self.skip(closer)

    def _character(self) -> str:
        if self.at_end():
            raise self.unexpected()
        self.position += 1
        return self.text[self.position - 1]

    def _quotes(self, builder: WordBuilder) -> bool:
        if self.at("'"):
            builder.parts.append(self.need(_SINGLE_QUOTED)[1])
        elif self.at("$'"):
            body = self.need(_ESCAPE_QUOTED)[1]
            builder.parts.append(HOLE if HOLE in body else decode_escapes(body))
        elif self.skip('"') or self.skip('$"'):
            while not self.skip('"'):
                self._quoted_piece(builder, '$`\\"')
        else:
            return False
        return True

    def _quoted_piece(self, builder: WordBuilder, escapable: str) -> None:
        if plain := self.take(_PLAIN_IN_QUOTES):
            builder.parts.append(plain[0])
        elif self.skip(CONTINUATION):
            pass
        elif self.skip("\\"):
            builder.parts.append(self._character() if self.at(*escapable) else "\\")
        elif self.at("`"):
            self._backquotes(escapable)
            builder.add_hole({PRODUCED}, splits=False)
        elif not self._expansion(builder, in_quotes=True):
            builder.parts.append(self._character())

    def _expansion(self, builder: WordBuilder, *, in_quotes: bool) -> bool:
        if self.at("$" + CONTINUATION, "$(" + CONTINUATION):
            raise self.unexpected()
        if self.skip("$(("):
            self.arithmetic("))")
            builder.add_hole(set(), splits=False)
        elif self.skip("$["):
            self.arithmetic("]")
            builder.add_hole(set(), splits=False)
        elif self.skip("$("):
            self.substitution()
            builder.add_hole({PRODUCED}, splits=not in_quotes)
        elif self.at("`"):
            self._backquotes("$`\\")
            builder.add_hole({PRODUCED}, splits=not in_quotes)
        elif not in_quotes and (self.skip("<(") or self.skip(">(")):
            self.substitution()
            builder.parts.append("/dev/fd/" + HOLE)
        elif self.at("${"):
            with self.nested():
                self._braced_parameter(builder, in_quotes=in_quotes)
        elif parameter := self.take(_PARAMETER):
            name = parameter[1]
            builder.add_hole({name} - _ALWAYS_NUMBERS, splits=not in_quotes or name == "@")
        else:
            return False
        return True

    def _backquotes(self, escapable: str) -> None:
        body = self.need(_BACKQUOTED)[1]
        self.facts.substitutes_or_opens = True
        if CONTINUATION in body:
            self.facts.doubts.append("a backslash continues the line inside backquotes")
        body = re.sub(rf"\\([{re.escape(escapable)}])", r"\1", body)
        with self.nested():
            type(self)(body, self.facts, self.depth).script()

    def _braced_parameter(self, builder: WordBuilder, *, in_quotes: bool) -> None:
        prefix, name, all_elements = self.need(_BRACED_PARAMETER).groups()
        if name == "$" and not self.at("}"):
            raise self.unexpected()
        if self.skip("["):
            self.arithmetic("]")
        if (prefix == "!" and not all_elements) or self.at("@P"):
            self.facts.trust([name], f"bash expands the value of {quoted(name)} a second time")
        if self.at("=", ":="):
            self.facts.assign(name, INPUT)
        inputs = set() if prefix == "#" else {name} - _ALWAYS_NUMBERS
        if self.take(_SUBSTRING):
            self.arithmetic("}")
        elif not self.skip("}"):
            self._operand(in_quotes=in_quotes)
            inputs.add(PRODUCED)
        builder.add_hole(inputs, splits=not in_quotes or name == "@" or all_elements == "[@]")

    def _operand(self, *, in_quotes: bool) -> None:
        """Reads what follows the name in ${name:-operand} and similar forms."""
        builder = WordBuilder()
        while not self.skip("}"):
            if self.skip("\\"):
                self._character()
            elif in_quotes and self.at("'", "$'"):
                # Whether these quotes protect anything depends on the operator and the shell.
                self.need(_INERT_QUOTES)
            elif in_quotes and self.at("<(", ">("):
                raise self.unexpected()
            elif not self._quotes(builder) and not self._expansion(builder, in_quotes=in_quotes):
                self._character()
