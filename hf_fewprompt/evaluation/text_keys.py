"""Tells which rows repeat a text, without keeping the texts."""

import hashlib


def text_key(*cells: object) -> int:
    """A 64-bit number that is the same for cells that differ only in case or spacing."""
    plain = [" ".join(cell.casefold().split()) if isinstance(cell, str) else cell for cell in cells]
    return int.from_bytes(hashlib.blake2b(ascii(plain).encode(), digest_size=8).digest(), signed=True)
