"""Turns a file's bytes into lines of text."""

import io
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import chardet
from chardet import DetectionDict

from ..model.errors import FewPromptError
from .inputs import Input
from .table import MAX_CELL_CHARACTERS, cell_too_long

logger = logging.getLogger(__name__)

LINES_EXAMINED, BYTES_EXAMINED = 2000, 8192
# JSON spells a character in up to 12. A longer stretch of a line must hold the end of some value.
_STRETCH = 12 * MAX_CELL_CHARACTERS + 16
_END_OF_VALUE = re.compile(r'"(?<!\\")\s*+[:,\]}]')
# A guess is sure if chardet scores it this many times as high as any that would give other letters.
SURE_RATIO = 1.5
# Windows-1252 is by far the commonest after UTF-8, so it needs less of a lead.
WESTERN_SURE_RATIO = 1.1
_UNDECODED = re.compile("[\udc80-\udcff]")
_FENCE = re.compile(r"\ufeff?```\w*\s*")


@dataclass(frozen=True)
class Text:
    file: Input
    encoding: str

    @classmethod
    def of(cls, file: Input, encoding: str | None) -> "Text":
        text = cls(file, encoding or _guess_encoding(file))
        for _ in text.lines():  # A bad byte is then reported as one, and not as a fault of the format.
            pass
        return text

    def lines(self) -> Iterator[str]:
        """Each with its line ending."""
        try:
            with io.TextIOWrapper(self.file.open(), self.encoding, "surrogateescape", newline="") as stream:
                is_fenced = False
                for number, line in enumerate(self._bounded(stream), 1):
                    if not line.isascii() and _UNDECODED.search(line):
                        raise self._unreadable(f"row {number} has a byte that is not valid in it")
                    # A table pasted from a chat keeps its code fence.
                    is_fence = bool(_FENCE.fullmatch(line)) if number == 1 else is_fenced and line.strip() == "```"
                    is_fenced = is_fenced or is_fence
                    yield "\n" if is_fence else line.removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise self._unreadable(str(error)) from error

    def _bounded(self, stream: io.TextIOWrapper) -> Iterator[str]:
        """Refuses a huge cell before it fills the memory, but not a JSON document that is all on one line."""
        for number, line in enumerate(iter(partial(stream.readline, _STRETCH), ""), 1):
            if len(line) < _STRETCH:
                yield line
                continue
            pieces = [line]
            while len(pieces[-1]) == _STRETCH and pieces[-1][-1] not in "\r\n":
                if not _END_OF_VALUE.search(pieces[-1]):
                    raise cell_too_long(self.file.name, number)
                pieces.append(stream.readline(_STRETCH))
            yield "".join(pieces)

    def _unreadable(self, reason: str) -> FewPromptError:
        return FewPromptError(
            f"{self.file.name} cannot be read with the encoding {self.encoding!r}: {reason}. "
            "Correct the file, or name its encoding with --encoding."
        )


def _guess_encoding(file: Input) -> str:
    if b"\0" in (head := file.head()):  # UTF-16 or UTF-32, whose lines cannot be told apart as bytes.
        lines = [head]
    else:
        # Plain ASCII reads the same in every encoding, and would drown out the lines that tell them apart.
        with file.open() as content:
            pieces = iter(partial(content.readline, BYTES_EXAMINED), b"")
            lines = list(dict.fromkeys(islice((line for line in pieces if not line.isascii()), LINES_EXAMINED)))
        # A long line comes in pieces, each of which may begin and end within a character.
        decoded = (line.decode("utf-8", "surrogateescape") for line in lines)
        texts = (text[3:-3] if len(text) > BYTES_EXAMINED // 5 else text for text in decoded)
        # Other encodings hardly ever pass for UTF-8, so this is a UTF-8 file even if some of its lines are damaged.
        if 10 * sum(not _UNDECODED.search(text) for text in texts) >= len(lines):
            return "utf-8"
    sample = b"".join(lines)
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True
    )
    readings: dict[str, DetectionDict] = {}  # Encodings that give the same letters are no rivals.
    for guess in guesses:
        if guess["encoding"]:
            readings.setdefault(sample.decode(guess["encoding"], "replace"), guess)
    if not readings:
        raise FewPromptError(f"{file.name} is not text in a usual encoding; name its encoding with --encoding.")
    best, *rivals = readings.values()
    encoding, shown = str(best["encoding"]), _with_excerpts(dict(islice(readings.items(), 3)))
    # English has too few special letters to set its encoding far ahead, and they stand alone, as in "café" or "£5".
    is_english = best["language"] == "en" and not re.search(rb"[\xa1-\xff]{3}", sample)
    ratio = WESTERN_SURE_RATIO if encoding == "Windows-1252" else SURE_RATIO
    if rivals and best["confidence"] <= ratio * rivals[0]["confidence"] and not is_english:
        raise FewPromptError(
            f"{file.name} is not UTF-8. Save it as UTF-8, or choose with --encoding: {'; '.join(shown)}."
        )
    if not encoding.lower().startswith("utf"):
        logger.warning(f"{file.name} is read as {shown[0]}; --encoding names another.")
    return encoding


def _with_excerpts(readings: dict[str, DetectionDict]) -> list[str]:
    """Each encoding, with its reading of the first place where the best two differ."""
    columns = enumerate(zip(*islice(readings, 2), strict=False))
    start = max(0, next((place for place, letters in columns if len(set(letters)) > 1), 0) - 15)
    return [f"{guess['encoding']}, as in {text[start : start + 40].strip()!r}" for text, guess in readings.items()]
