"""Reads back a list or an object that was printed into a cell, as JSON, Python, NumPy, R and people print them."""

import ast
import contextlib
import json
import re
import warnings

_QUOTED = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_CALL = r"\b(?:np\.\w+|array|tensor|list|frozenset|c)(?=\()"
# "(other)" is a label, so round brackets need a comma or a quote.
_OPENING = re.compile(rf"""[\[{{]|set\(\)|{_CALL}|\((?:\s*['")]|[^,]*+,)""")
_NOT_PYTHON = re.compile(rf"""({_QUOTED})|{_CALL}|,\s*+dtype=[^)]*+|(?<=[\w.'")\]}}])(\s++)(?=[\w'"(\[{{+-])""")
_BARE_LIST = re.compile(r"\[[^\[\]{}]*\]|\{[^\[\]{}:]*\}|\([^\[\]{}()]*\)")
_BARE_ITEM = re.compile(r"""\s*+(?:"([^"]*+)"|'([^']*+)'|[“‘]([^“‘”’]*+)[”’])\s*+(?=[,;|，、]|$)|([^,;|，、]+)""")
_BARE_VECTOR = re.compile(r"(?:(?:0\.\d++|[01](?:\.0*+)?)(?:[,;|]\s*|\s+|$)){3,}+")


def unprinted(cell: object) -> object:
    """Any kind of sequence as a list, and an object as a dict. Any other cell comes back as it is."""
    if isinstance(cell, str):
        cell = _parsed(cell)
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return sorted(cell, key=str) if isinstance(cell, set | frozenset) else [*cell] if isinstance(cell, tuple) else cell


def _parsed(cell: str) -> object:
    text = cell.strip()
    text = f"[{text}]" if _BARE_VECTOR.fullmatch(text) else text
    if not _OPENING.match(text):
        return cell
    # NumPy prints no commas, and Python would join ['a' 'b'] into one string.
    python = _NOT_PYTHON.sub(lambda found: found[1] or ("," if found[2] else ""), text)
    for parse, source in ((json.loads, text), (ast.literal_eval, python)):
        unreadable = (ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError)
        with contextlib.suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            return parse(source)
    if not _BARE_LIST.fullmatch(text):
        return cell
    if re.fullmatch(r"(?:[\d\s.+e-]|nan|inf)*+", text[1:-1]):
        return text[1:-1].split()
    return [item for groups in _BARE_ITEM.findall(text[1:-1]) if (item := "".join(groups).strip())]
