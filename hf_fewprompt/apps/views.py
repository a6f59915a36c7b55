"""The demo's pieces of HTML, in which whatever a user or a model says is only text."""

import re
from collections.abc import Iterable
from pathlib import Path

import jinja2

CONTEXT_CHARACTERS = 120
_ADVICE_ON_OPTIONS = re.compile(r"[.;,] [^.;']*(?<= )--[a-z][^.;]*")
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "assets"), autoescape=True)


def view(name: str, *arguments: object) -> str:
    """Renders that macro of demo.html."""
    return str(getattr(_TEMPLATES.get_template("demo.html").module, name)(*arguments))


def plain_message(message: object, upload: str | None = None) -> str:
    """A visitor has no command line, and knows an upload by its name and not by its temporary path."""
    text = str(message)
    if upload:
        text = text.replace(repr(upload), repr(Path(upload).name)).replace(upload, Path(upload).name)
    text = _ADVICE_ON_OPTIONS.sub("", text).rstrip(".") + "."
    return text if upload and text.startswith(Path(upload).name) else text[0].upper() + text[1:]


def marked(text: str, spans: Iterable[tuple[int, int, str]]) -> list[tuple[str, str | None]]:
    """The text in parts, each with its mark or none. A long stretch with no mark is cut short."""
    parts: list[tuple[str, str | None]] = []
    done = 0
    for start, end, mark in [*sorted(spans), (len(text), len(text), "")]:
        gap = text[done:start]
        if len(gap) > 3 * CONTEXT_CHARACTERS:
            gap = f"{gap[:CONTEXT_CHARACTERS]} […] {gap[-CONTEXT_CHARACTERS:]}"
        parts += [(gap, None), (text[max(start, done) : end], mark)]
        done = max(end, done)
    return [part for part in parts if part[0]]
