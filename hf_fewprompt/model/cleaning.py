"""Cleans a cell into the text that a model reads: what its sender newly wrote. It needs no torch."""

import datetime
import numbers
import re
import unicodedata
import warnings
from collections.abc import Iterator
from itertools import groupby, takewhile

import numpy as np

from .errors import FewPromptError

try:  # Its patterns are applied to a few short lines at a time: its own parser is too eager, and not linear.
    from mailparser_reply.constants import MAIL_LANGUAGES
except ImportError:
    MAIL_LANGUAGES = {}


def _known(kind: str) -> str:
    """The library's patterns of one kind, in all its languages."""
    found = (patterns.get(kind) for language, patterns in MAIL_LANGUAGES.items() if language != "david")
    joined = (one if isinstance(one, str) else re.sub("[,，]", "", "|".join(one)) for one in found if one)
    return "|".join(joined).replace("：", ":")


# What pandas and spreadsheets write where they have no value.
_NO_VALUE = re.compile(r"<NA>|#N/A|#NAME\?|#(?:REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!")
_WROTE = re.compile(_known("wrote_header") + r"|(El|Em|Op|在) .*(escr..(ió|eu)|schreef|写道).*|.{,40}\d:\d\d.*@.+>.*")
_DATED = re.compile(r"@|\d( \w+)?, [A-Z]|\d\D+\d+\D+\d+:\d\d")
_HEADER = re.compile(r"(?=(.{1,20}:.*\n){3})(" + _known("from_header") + "|De:|От:|发件人|差出人)")
_ADDRESSED = re.compile(r"(?i).*@|(.*\n)+\W*(subject|betreff|objet|as+unto|oggetto|onderwerp|[eä]mne|тема|主题|件名)")
_SEPARATOR = re.compile(r"(?i)[-#_ ]{3}.*(original|origine|ursprüngl|oorspronk|原始|above this line).*[-#_]{2}")
_FORWARD = re.compile(r"(?i)(---|(begin|anfang|début|inicio) ).*(forwarded|weitergel|réexp|transfé|reenv).*[-:]")
_CLOSINGS = _known("signatures") + r"|--|(\w+ ){,2}regards|many thanks|cheers|best wishes|(yours )?sincerely"
_SIGN_OFF = re.compile(rf"(?!/)(?i:{_CLOSINGS})(,( [A-Z][\w.]*){{,3}}|[，.!])?")
_DEVICE = r".{,30}(phone|ipad|ios|android|galaxy|outlook|windows|mobile|device)( gesendet| ?<http.*|\.)?"
_FOOTER = re.compile(rf"(?i)({_known('sent_from')}|sent from|von meinem|envoyé de|enviado d|发自){_DEVICE}")
_NOTICE = re.compile(r"(?i)(.{,25}:)?\W*(the (info|cont).{,30})?(this|diese|ce|este|本) ?(e-?mail|me[sn]s|nachr|邮)")
_LEGAL = re.compile(r"(?i)confiden|vertraul|保密|privileg|intended|recipient|destinat|empfäng|收件人|in error|prohibit")
_PROSE = re.compile(r"^((?i:p\.? ?p?s)\b|[-*•>] |---|[a-z]+ [a-z])|([?!:。？！]|\b[a-z]+\.)$|\b(I|[Mm]y|is|not) |，.")
_CONTACT = re.compile(r"\w@\w|www\.|(\+|\b(?i:tel|phone|mobile|fax)\W{1,4})\d[\d ().-]{6}")
_LOOKS_LIKE_MAIL = re.compile(r"(?im)^(> |-- ?\r?$|from:|sent from|.{,20}regards\b)|wrote:\r?$")
MAX_LINE, MAX_NOTE_BYTES, MAX_PASSES = 300, 20, 6


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.replace("\ufeff", "").strip()
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def as_text(cell: object, role: str = "text") -> str:
    """The cell without what saving and pasting add to a text. What is no text is refused, never read as its repr."""
    is_plain = type(cell) is str and cell[:1] not in " '<#" and cell[-1] != " " and cell.isprintable()
    if cell is None or is_plain:  # Most cells are, and each is read several times.
        return unicodedata.normalize("NFC", cell or "")  # type: ignore[arg-type]
    if isinstance(cell, bytes | bytearray):
        try:
            cell = cell.decode()
        except UnicodeDecodeError as error:
            raise FewPromptError(f"The {role} is bytes that are not UTF-8; decode it first.") from error
    if is_blank(cell):
        return ""
    if not isinstance(cell, str | numbers.Number | np.bool_ | datetime.date | datetime.time | datetime.timedelta):
        raise FewPromptError(f"The {role} must be one value, not a {type(cell).__name__}.")
    # Half an emoji, as left by cutting UTF-16, is no valid text for the tokenizer.
    text = str(cell).encode("utf-8", "ignore").decode().replace("\ufeff", "").replace("\0", "").replace("\xa0", " ")
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n")).strip()
    # An apostrophe that guarded a formula in a CSV file stays when a spreadsheet or pandas passes the text on.
    return "" if _NO_VALUE.fullmatch(text) else re.sub(r"^'+(?=[=+@-])", "", text)


def without_quotes(text: str) -> str:
    """The text with quoted replies, signatures and disclaimers blanked out in place, so that offsets still hold."""
    if "\n" not in text and "\r" not in text:
        return text
    if not MAIL_LANGUAGES:
        if _LOOKS_LIKE_MAIL.search(text):
            warnings.warn("E-mails are read with their quotes until you pip install mail-parser-reply.", stacklevel=1)
        return text
    cleaned = text
    for _ in range(MAX_PASSES):  # Removing one part can show the next for what it is.
        lines = cleaned.splitlines(keepends=True)
        plain = [" ".join(line.split())[:MAX_LINE].replace("：", ":") for line in lines]
        if not (unwanted := {*_quotes(plain)} or {*_notices(plain)} or {*_signatures(plain)}):
            return cleaned if cleaned.strip() else text
        cleaned = "".join(re.sub(r"[^\r\n]", " ", line) if n in unwanted else line for n, line in enumerate(lines))
    return text


def _quotes(lines: list[str]) -> Iterator[int]:
    """Lines that start with ">" count only in an e-mail. After a header with no such lines, all the rest is quoted."""
    filled, own, is_mail, in_header = [n for n, line in enumerate(lines) if line], list[str](), False, False
    for place, n in enumerate(filled):
        line, block = lines[n], "".join(lines[later] + "\n" for later in filled[place : place + 6])
        wrote = _attribution(lines, n) if line.endswith(":") else range(0)
        in_header = bool(_HEADER.match(block) and _ADDRESSED.match(block)) or (in_header and ":" in line[:20])
        note = takewhile(lambda written: not _SIGN_OFF.fullmatch(written), own)
        if line.startswith(">") or (wrote and block.startswith(f"{line}\n>")):
            is_mail |= bool(wrote or _SIGN_OFF.fullmatch(line.lstrip("> ")))
            yield from wrote
        elif _FORWARD.fullmatch(line) and len("".join(note).encode(errors="ignore")) < MAX_NOTE_BYTES:
            own = []  # Under a mere "FYI", what is forwarded is the message.
        elif own and (wrote or in_header or _FORWARD.fullmatch(line) or _SEPARATOR.fullmatch(line)):
            is_ruled = not own[-1].strip("-_=")
            yield from (*wrote, *filled[place - is_ruled :])
            break
        elif not in_header:
            own.append(line)
    yield from (n for n in filled if is_mail and lines[n].startswith(">"))


def _attribution(lines: list[str], last: int) -> range:
    """The lines of an "On 3 May, Ann wrote:" that ends at `last`. Only one with an address is long enough to wrap."""
    for first in range(last, max(-1, last - 3), -1):
        words = " ".join(lines[first : last + 1])[-MAX_LINE:]
        if (_DATED.search(words) if first == last else lines[first] and "@" in words) and _WROTE.fullmatch(words):
            return range(first, last + 1)
    return range(0)


def _notices(lines: list[str]) -> Iterator[int]:
    """The footers of phones and apps, and legal notices up to the end of their paragraph."""
    for n, line in enumerate(lines):
        paragraph = list(takewhile(bool, lines[n : n + 15])) if _NOTICE.match(line) else []
        is_legal = len(_LEGAL.findall(words := " ".join(paragraph))) > 1 and not re.search(r"\b(I|[Mm]y) ", words)
        yield from range(n, n + len(paragraph)) if is_legal else [n] if _FOOTER.fullmatch(line) else []


def _signatures(lines: list[str]) -> Iterator[int]:
    """From a sign-off, or a name over contact details at the very end, until a line reads as a sentence."""
    filled = [n for n, line in enumerate(lines) if line]
    small_words = [sum(word.isalpha() and not word[0].isupper() for word in line.split()) for line in lines]
    terse = {n for n in filled if _SIGN_OFF.fullmatch(lines[n]) or not (small_words[n] > 2 or _PROSE.search(lines[n]))}
    for run in (list(group) for is_terse, group in groupby(filled[1:], terse.__contains__) if is_terse):
        last_contact = max((n for n in run if _CONTACT.search(lines[n])), default=-1)
        ends_text = run[-1] == filled[-1] and not lines[filled[-len(run) - 1]].endswith(":")
        for place, n in enumerate(run):
            if not _SIGN_OFF.fullmatch(lines[n]):
                opens = ends_text and n < last_contact and not lines[n - 1] and not small_words[n]
            elif n == run[-1]:
                opens = ends_text and not lines[n].endswith((".", "!"))
            else:
                opens = n < last_contact or lines[n].endswith((",", "，")) or not small_words[run[place + 1]]
            if opens:
                yield from run[place:]
                break
