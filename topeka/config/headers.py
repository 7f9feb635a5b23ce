"""Normalizing column headers, so that variants of one name compare equal."""

import unicodedata
from functools import lru_cache

INVISIBLE_CHARACTERS = "\ufeff\u200b\u200e\u200f\u2060"


@lru_cache(maxsize=4096)
def normalize_header(text: str) -> str:
    """Return the header key of `text`: its case, whitespace and Unicode form normalized, and
    invisible characters removed.
    """
    visible_text = (
        text if text.isascii() else text.translate(dict.fromkeys(map(ord, INVISIBLE_CHARACTERS)))
    )
    return " ".join(unicodedata.normalize("NFKC", visible_text).casefold().split())
