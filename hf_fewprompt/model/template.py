"""The template language. Templates arrive in downloaded configs, so they are parsed and never evaluated."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .errors import FewPromptError

PLAIN_SLOTS = ("text", "text_pair", "aspect", "mask", "sep")
MAX_VECTORS = {"soft": 32, "adaptive": 32, "image": 5}
VECTOR_SLOTS = tuple(MAX_VECTORS)
MAX_TEMPLATE_CHARACTERS = 2000
_PART = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+")
_SLOT_NAMES = "{text}, {text_pair}, {aspect}, {mask}, {sep}, {soft:n}, {adaptive:n} and {image:n}"


@dataclass(frozen=True)
class Segment:
    """A slot, or fixed words when `kind` is "words"."""

    kind: str
    size: int = 1
    words: str = ""


@dataclass(frozen=True)
class Template:
    segments: tuple[Segment, ...]

    @classmethod
    def parse(cls, source: str) -> "Template":
        if not isinstance(source, str) or re.search("[\ud800-\udfff]", source):
            raise FewPromptError(f"The template must be a text in valid Unicode, not {source!a}.")
        if len(source) > MAX_TEMPLATE_CHARACTERS:
            raise FewPromptError(f"The template is longer than {MAX_TEMPLATE_CHARACTERS} characters.")
        segments: list[Segment] = []
        for part in _PART.findall(source):
            if part in ("{", "}"):
                raise FewPromptError(f"The template has an unmatched {part!r}; write {part * 2} for a brace.")
            if part.startswith("{") and part != "{{":
                segments.append(_parse_slot(part))
                continue
            earlier = segments.pop().words if segments and segments[-1].kind == "words" else ""
            segments.append(Segment("words", words=earlier + (part[0] if part in ("{{", "}}") else part)))
        template = cls(tuple(segment for segment in segments if segment.kind != "words" or segment.words.strip()))
        if not template.count("mask"):
            raise FewPromptError(f"The template {source!r} has no {{mask}}.")
        if template.count("text") != 1:
            raise FewPromptError(f"The template {source!r} needs exactly one {{text}}.")
        if template.count("text_pair") > 1 - bool(template.count("aspect")):
            raise FewPromptError(f"The template {source!r} can hold one {{text_pair}} at most, and then no {{aspect}}.")
        if template.count("image") > MAX_VECTORS["image"]:
            raise FewPromptError(f"A template holds at most {MAX_VECTORS['image']} image tokens.")
        return template

    @staticmethod
    def of(source: str | None) -> "Template":
        """A model with no prompt reader has an empty one."""
        return Template(()) if source is None else Template.parse(source)

    def fixed_ids(self, tokens: Mapping[str, int], words: Sequence[list[int]]) -> list[tuple[str, list[int]]]:
        """Each segment's kind and the ids that do not depend on the row, from the start token to the last separator."""
        runs = iter(words)

        def ids(segment: Segment) -> list[int]:
            if segment.kind == "words":
                return next(runs)
            if segment.kind in VECTOR_SLOTS:
                return [tokens["neutral"]] * segment.size
            return [tokens[segment.kind]] if segment.kind in ("mask", "sep") else []

        inner = [(segment.kind, ids(segment)) for segment in self.segments]
        return [("start", [tokens["start"]]), *inner, ("sep", [tokens["sep"]])]

    def count(self, kind: str) -> int:
        """How many slots of this kind there are; for `{soft:n}` and its like, how many vectors."""
        return sum(segment.size for segment in self.segments if segment.kind == kind)


def _parse_slot(part: str) -> Segment:
    name, colon, size = (piece.strip() for piece in part[1:-1].lower().partition(":"))
    if name in PLAIN_SLOTS and not colon:
        return Segment(name)
    if name not in MAX_VECTORS:
        raise FewPromptError(f"The template has an unknown slot {part!r}; the slots are {_SLOT_NAMES}.")
    if not size.isdecimal() or not 1 <= int(size) <= MAX_VECTORS[name]:
        raise FewPromptError(f"The slot {part!r} needs a size from 1 to {MAX_VECTORS[name]}, as in {{{name}:1}}.")
    return Segment(name, int(size))
