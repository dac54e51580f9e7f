"""`fumehood compare`."""

import argparse
import sys
from dataclasses import asdict, replace
from pathlib import Path

from fumehood.audit.text import json_line, visible
from fumehood.cli import compare_markdown, compare_text, compare_words
from fumehood.cli.display import painted
from fumehood.executor.errors import ConfigurationError
from fumehood.labs import compare
from fumehood.labs.platforms import grouped
from fumehood.labs.tables import Comparison
from fumehood.language import _, current


def show(options: argparse.Namespace) -> int:
    if options.reports:
        comparison = compare.merge(options.reports)
    else:
        if sys.stderr.isatty():
            print(_("Running every attempt under every layer..."), file=sys.stderr)
        comparison = compare.run_here(options.backend)
    text = render(comparison, options.format, colour=options.output is None)
    if options.output is None:
        sys.stdout.write(text)
        return 0
    try:
        Path(options.output).write_text(text, encoding="utf-8")
    except OSError as error:
        message = f"--output {options.output}: {error.strerror}; choose another path"
        raise ConfigurationError(message) from None
    return 0


def render(comparison: Comparison, format: str, *, colour: bool = False) -> str:
    groups = grouped(comparison.platforms)
    if format == "json":
        return json_line(asdict(comparison) | {"groups": asdict(groups)}) + "\n"
    comparison = replace(comparison, platforms=groups)
    if format == "html":
        return _page(comparison)
    if format == "markdown":
        return compare_markdown.render(comparison)
    return compare_text.render(comparison, painted if colour else lambda text, _colour: text)


def _page(comparison: Comparison) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        # Escaping leaves controls and right-to-left overrides as they are.
        finalize=lambda value: visible(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    template = Path(__file__).with_name("compare.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        comparison=comparison, words=compare_words, language=current(), _=_
    )
