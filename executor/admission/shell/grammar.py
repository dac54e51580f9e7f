"""Reads commands: lists, pipelines, compound commands, redirections and here-documents.

The parser refuses any syntax that it does not know. It builds no tree, because every command is
judged whether or not it would be reached.

tree-sitter-bash 0.25.1 serves only the tests. It crashes its process on `{` followed by U+10FFFF,
silently misses some commands in backquotes, and takes quadratic time on some broken lines.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

from fumehood.audit.text import quoted
from fumehood.executor.admission.shell.facts import ARGUMENTS, ARRAY, Facts
from fumehood.executor.admission.shell.scanner import CONTINUATION, Scanner
from fumehood.executor.admission.shell.words import INPUT, NAME, ParseError, Word, literal

DECLARATIONS = frozenset({"declare", "export", "local", "readonly", "typeset"})

_WORD_END = r"(?=(?:\\\n)*+(?:[ \t\n;&|()]|[<>](?!\()|\Z))"
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|in|esac|function|coproc|time"
    rf"|[{{}}!]|\[\[|\]\]){_WORD_END}"
)
_CLOSERS = frozenset({"then", "elif", "else", "fi", "do", "done", "esac", "}"})
_SPACES = re.compile(r"(?:[ \t]|\\\n)*+")
_BLANKS = re.compile(_SPACES.pattern + r"(?:#[^\n]*)?")
_SEPARATOR = re.compile(r"&&|\|\||\|&?|;(?![;&])|&")
_CASE_END = re.compile(r";;&?|;&")
_REDIRECTION = re.compile(
    rf"(?:[0-9]++|\{{({NAME})(\[[^\s{{}}]*+)?\}})?(<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|&>>?"
)
# With quotes or spaces in its subscript, `{name[...]}>` looks like a word before a redirection.
_DESCRIPTOR_ELEMENT = re.compile(r"\{(?:\w|\\\n)+\[")
_ASSIGNMENT = re.compile(rf"({NAME})(\[|\+?=)")
_ARRAY_ASSIGNMENT = re.compile(rf"({NAME})\+?=(?=\()")
_EQUALS = re.compile(r"\+?=")
_VARIABLE = re.compile(NAME + _WORD_END)
_EMPTY_PARENTHESES = re.compile(r"\([ \t]*\)")
_TIME_OPTIONS = re.compile(rf"(?:[ \t]+-p{_WORD_END})?(?:[ \t]+--{_WORD_END})?")
_COPROCESS_NAME = re.compile(rf"{NAME}[ \t]+(?=\(|\{{\s)")
_TEST_OPERATOR = re.compile(r"&&|[|()<>]")
_NUMBER_TESTS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_LINE = re.compile(r"([^\n]*)\n?")
_CONTINUED_LINE = re.compile(r"((?:[^\n\\]|\\.?)*+)\n?", re.DOTALL)


@dataclass(frozen=True)
class _HereDocument:
    """A here-document whose body starts after the current line."""

    delimiter: str
    expands: bool
    strips_tabs: bool


class Parser(Scanner):
    """Reads a script in one pass, and adds what it finds to the facts."""

    def __init__(self, text: str, facts: Facts, depth: int = 0) -> None:
        super().__init__(text, facts, depth)
        self._pending: list[_HereDocument] = []
        self._in_substitution = False

    def script(self) -> None:
        self._commands()
        if not self.at_end() or self._pending:
            raise self.unexpected()

    def substitution(self) -> None:
        self.facts.substitutes_or_opens = True
        outer = self._pending, self._in_substitution
        self._pending, self._in_substitution = [], True
        self._commands()
        if self._pending:
            raise self.unexpected()
        self.expect(")")
        self._pending, self._in_substitution = outer

    def _blanks(self) -> None:
        if self.at(CONTINUATION) and self.text.endswith(("<", ">", "("), 0, self.position):
            raise self.unexpected()  # The continuation could join two halves of an operator.
        self.take(_BLANKS)

    def _newlines(self) -> None:
        self._blanks()
        while self.skip("\n"):
            for document in self._pending:
                self._document_body(document)
            self._pending = []
            self._blanks()

    def _keyword(self) -> str | None:
        match = _KEYWORD.match(self.text, self.position)
        return match[0] if match else None

    def _skip_keyword(self, keyword: str) -> bool:
        self._blanks()
        return self._keyword() == keyword and self.skip(keyword)

    def _until(self, *keywords: str) -> str:
        self._commands()
        for keyword in keywords:
            if self._skip_keyword(keyword):
                return keyword
        raise self.unexpected()

    def _commands(self) -> None:
        with self.nested():
            self._newlines()
            while not (self.at_end() or self.at(")", ";;", ";&") or self._keyword() in _CLOSERS):
                self._command()
                separator = self.take(_SEPARATOR)
                while separator and separator[0] not in (";", "&"):
                    self._newlines()
                    self._command()
                    separator = self.take(_SEPARATOR)
                if not separator and not self.at("\n"):
                    return
                self._newlines()

    def _command(self) -> None:
        while self._keyword() in ("!", "time", "coproc"):
            keyword = self.need(_KEYWORD)[0]
            if keyword == "time":
                self.facts.commands.append([literal("time")])
                self.take(_TIME_OPTIONS)
            self._blanks()
            if keyword == "coproc" and not self._keyword():
                name = self.take(_COPROCESS_NAME)
                self.facts.assign(name[0].strip() if name else "COPROC", literal("0"))
        if self._keyword() or self.at("("):
            self._compound()
        else:
            self._simple()

    def _compound(self) -> None:
        keyword = self._keyword()
        if self.skip("(("):
            self.arithmetic("))")
        elif self.skip("("):
            self._commands()
            self.expect(")")
        elif self._skip_keyword("{"):
            self._until("}")
        elif self._skip_keyword("if"):
            self._if()
        elif keyword in ("while", "until") and self.skip(keyword):
            self._until("do")
            self._until("done")
        elif keyword in ("for", "select") and self.skip(keyword):
            self._for()
        elif self._skip_keyword("case"):
            self._case()
        elif self._skip_keyword("[["):
            self._test()
        elif self._skip_keyword("function"):
            self._blanks()
            self._function(self.word())
        else:
            raise self.unexpected()
        while self._redirection():
            pass

    def _if(self) -> None:
        closer = "elif"
        while closer == "elif":
            self._until("then")
            closer = self._until("elif", "else", "fi")
        if closer == "else":
            self._until("fi")

    def _for(self) -> None:
        self._blanks()
        if self.skip("(("):
            self.arithmetic("))")
        else:
            name = self.need(_VARIABLE)[0]
            self._newlines()
            for value in self._words() if self._skip_keyword("in") else [INPUT]:
                self.facts.assign(name, value)
        self._blanks()
        self.skip(";")
        self._newlines()
        if not self._skip_keyword("do"):
            raise self.unexpected()
        self._until("done")

    def _words(self) -> list[Word]:
        words = []
        self._blanks()
        while self.at_word():
            words.append(self.word())
            self._blanks()
        return words

    def _case(self) -> None:
        self._blanks()
        self.word()
        self._newlines()
        if not self._skip_keyword("in"):
            raise self.unexpected()
        self._newlines()
        while not self._skip_keyword("esac"):
            self.skip("(")
            while len(self._words()) == 1 and self.skip("|"):
                pass
            self.expect(")")
            self._commands()
            if self._keyword() != "esac":
                self.need(_CASE_END)
            self._newlines()

    def _test(self) -> None:
        words = []
        open_parentheses = 0
        while True:
            self.take(_SPACES)
            if not open_parentheses and self._keyword() == "]]" and self.skip("]]"):
                break
            if self.at("#"):
                raise self.unexpected()  # Here # can start a comment or be part of a pattern.
            if self.at_word():
                words.append(self.word())
            elif self.at("\n") and not open_parentheses:
                self._newlines()
            else:
                operator = self.need(_TEST_OPERATOR)[0]
                open_parentheses += (operator == "(") - (operator == ")")
        for left, right in pairwise(words):
            if left.text in _NUMBER_TESTS or (left.text == "-v" and not right.text.isidentifier()):
                self.facts.evaluate(right)
            if right.text in _NUMBER_TESTS:
                self.facts.evaluate(left)

    def _function(self, name: Word) -> None:
        self.facts.functions.add(name.text)
        self.facts.assign(ARGUMENTS, INPUT)
        self._blanks()
        self.take(_EMPTY_PARENTHESES)
        self._newlines()
        with self.nested():
            self._compound()

    def _simple(self) -> None:
        start = self.position
        words: list[Word] = []
        try:
            while True:
                if self._redirection() or self._assignment(words):
                    continue
                if not self.at_word():
                    break
                words.append(self.word())
                if self.at("<", ">") and _DESCRIPTOR_ELEMENT.match(words[-1].source):
                    raise ParseError(f"bash evaluates the subscript in {words[-1].shown}")
            if len(words) == 1 and self.take(_EMPTY_PARENTHESES):
                self._function(words.pop())
            elif self.position == start:
                raise self.unexpected()
        finally:
            # Even in a broken line, a program that can be seen is judged.
            if words:
                self.facts.commands.append(words)

    def _assignment(self, words: list[Word]) -> bool:
        if words:
            match = self.take(_ARRAY_ASSIGNMENT) if words[0].source in DECLARATIONS else None
        else:
            match = self.take(_ASSIGNMENT)
            if match and match[2] == "[":
                self.arithmetic("]")
                self.need(_EQUALS)
        if not match:
            return False
        if self.at("(") or "[" in match[0]:
            self.facts.assign(match[1] + ARRAY, INPUT)
        if not self.skip("("):
            self.facts.assign(match[1], self.word() if self.at_word() else literal(""))
            return True
        self.facts.assign(match[1], INPUT)
        self._newlines()
        while not self.skip(")"):
            if self.skip("["):
                self.arithmetic("]")
                self.need(_EQUALS)
            self.word()
            self._newlines()
        if self.at_word():
            raise self.unexpected()
        return True

    def _redirection(self) -> bool:
        self._blanks()
        match = self.take(_REDIRECTION)
        if not match:
            return False
        variable, subscript, operator = match.groups()
        if variable:
            self.facts.assign(variable, INPUT if subscript else literal("0"))
            self.facts.evaluate(literal(subscript or ""))
        self._blanks()
        if operator in (">&", "<&") and self.skip("-"):
            return True  # Bash ends the word here: `>&-ls` runs ls.
        target = self.word()
        is_descriptor = operator in (">&", "<&") and re.fullmatch("[0-9]", target.text)
        if not (is_descriptor or target.text == "/dev/null" or (operator or "").startswith("<<")):
            self.facts.substitutes_or_opens = True
        if operator in ("<<", "<<-"):
            if target.computed or re.search("[$\n]", target.source):
                raise ParseError(f"the delimiter {target.shown} is not a plain word")
            expands = not re.search(r"""['"\\]""", target.source)
            self._pending.append(_HereDocument(target.text, expands, operator == "<<-"))
        elif operator == ">&":
            self.facts.evaluate(target)  # Bash expands a file name here twice.
        return True

    def _document_body(self, document: _HereDocument) -> None:
        lines: list[str] = []
        while not self.at_end():
            line = self.need(_CONTINUED_LINE if document.expands else _LINE)[1]
            line = line.replace(CONTINUATION, "")
            bare = line.lstrip("\t") if document.strips_tabs else line
            if document.delimiter in (line, bare):
                if document.expands:
                    Parser("\n".join(lines), self.facts, self.depth).here_document()
                return
            if self._in_substitution and bare.startswith(document.delimiter) and ")" in bare:
                break  # Some versions of bash end the document here, and others do not.
            lines.append(line)
        raise ParseError(f"no line holds only {quoted(document.delimiter)}, to end the text")
