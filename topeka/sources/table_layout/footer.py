"""Finding the lines that a report generator writes below a table.

A row that may be a person's record is never part of a footer, and neither is any row above it.
Text that is not recognised stays in the table, where it is reported as malformed.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache

from topeka.config.headers import normalize_header
from topeka.errors import log
from topeka.sources.columns.selection import ReadOptions
from topeka.sources.table_layout.totals import is_totals_label

TAIL_ROWS = 100  # the last rows of a table, in which a footer is searched for

_CREDIT = r"(generated|exported|created|prepared|printed|downloaded|produced|requested|run)"
_COUNT_NOUN = r"(rows?|records?|results?|entries|contacts)"
_AUTHOR_LINE = re.compile(rf"(?i)\W*(\w+ )?{_CREDIT} by\b")
_BOILERPLATE = re.compile(
    rf"""(?ix) (?<!\S)© | \(c\)\ ?\d{{4}} | copyright\W+\d{{4}} | all\ rights\ reserved
    | confidential\ information | do\ not\ distribute | internal\ use\ only
    | \b\d[\d,]*\ {_COUNT_NOUN}\b
    | ^\W*(
        (\w+\ )?{_CREDIT}(:|\ (by|on|at|from|with)\b) | (filtered|sorted)\ by\b
        | end\ of\ (report|file|data|export) | page\ \d+
        | (total|number\ of)\ {_COUNT_NOUN}\b | {_COUNT_NOUN}(\ count|:)
        | (report|export)(\ \w+)?: | (source|(applied\ )?filters?|date\ range|completion\ time):
    )"""
)
_EMAIL = re.compile(r"\S@\S")
_PHONE = re.compile(r"(?<![\d/:-])(?!\d{4}-\d\d-\d\d|\d\d[.-]\d\d[.-]\d{4})(\d[ ().-]{0,2}){7}")
_NAME = re.compile(r"(?:[^\W\d_]|[ .,'’-])+")
_MAX_FIELDS = 2  # in a footer's row: a label and its value
_MAX_PARTICLE_LENGTH = 3  # de, van, bin
_MIN_SENTENCES = 2  # that make a footer without boilerplate


class _RowKind(Enum):
    BLANK = auto()
    RECORD = auto()
    NAME = auto()  # a single value that may name a person, a company or the report
    SENTENCE = auto()
    TOTALS = auto()
    BOILERPLATE = auto()


def find_footer_start(
    rows: Sequence[Sequence[str]], headers: Sequence[str], options: ReadOptions
) -> int | None:
    """Return the index of the footer's first row, or None if the table has no footer.

    `rows` are the last TAIL_ROWS rows below `headers`, blank ones included.
    """
    keys = (normalize_header(options.resolve_alias(header)) for header in headers)
    id_indexes = [index for index, key in enumerate(keys) if "id" in options.get_kinds(key)]
    kinds = [_classify_row(row, id_indexes) for row in rows]
    if 0 in id_indexes:
        kinds = _mark_ids_as_records(rows, kinds)
    after_records_index = 1 + max(
        (index for index, kind in enumerate(kinds) if kind is _RowKind.RECORD), default=-1
    )
    # Names that directly follow the records are more likely short rows than a footer's title.
    start = next(
        (
            index
            for index in range(after_records_index, len(kinds))
            if kinds[index] is not _RowKind.NAME
        ),
        len(kinds),
    )
    footer_kinds = kinds[start:]
    is_separated = start == after_records_index > 0 and footer_kinds[:1] == [_RowKind.BLANK]
    has_sentences = is_separated and footer_kinds.count(_RowKind.SENTENCE) >= _MIN_SENTENCES
    # A totals row with nothing after it is quarantined instead: see the `totals` module.
    non_blank_kinds = [kind for kind in footer_kinds if kind is not _RowKind.BLANK]
    has_totals = _RowKind.TOTALS in non_blank_kinds[:-1] and _RowKind.NAME not in non_blank_kinds
    return start if _RowKind.BOILERPLATE in footer_kinds or has_sentences or has_totals else None


@lru_cache  # a command may read one version of a file several times
def log_footer(name: str, version: str, first_row_number: int) -> None:
    """Warn that the footer of the input `name` was skipped, once for each `version`."""
    log.warning("Skipped the footer of %s, from row %d.", name, first_row_number)


def _classify_row(row: Sequence[str], id_indexes: Sequence[int]) -> _RowKind:
    """Return the kind of `row`. Any row that may be a person's record is a RECORD."""
    values = [value for value in row if value.strip()]
    if not values:
        return _RowKind.BLANK
    label, line = values[0].strip(), ",".join(values).strip()
    if _EMAIL.search(line) and not _AUTHOR_LINE.match(label):
        return _RowKind.RECORD
    if is_totals_label(label):
        return _RowKind.TOTALS
    # An unquoted text is split at its commas, into parts that start with a space.
    field_count = 1 + sum(not value.startswith(" ") for value in values[1:])
    has_later_id = any(row[index].strip() for index in id_indexes if 0 < index < len(row))
    if has_later_id or field_count > _MAX_FIELDS:
        return _RowKind.RECORD
    if _BOILERPLATE.search(label) and (" " in label or label.endswith(":")):
        return _RowKind.BOILERPLATE
    is_one_text = label.endswith(":") or (field_count == 1 and len(values) <= _MAX_FIELDS)
    first_field = re.split(r"[,;|\t]", label)[0]
    if not is_one_text or _PHONE.search(line) or re.fullmatch(r"\S*\d\S*", first_field):
        return _RowKind.RECORD
    return _RowKind.NAME if _may_be_name(line) else _RowKind.SENTENCE


def _may_be_name(text: str) -> bool:
    """Return whether `text` has only a name's characters, and is capitalized or all lower case."""
    words = [word for word in text.split() if len(word) > _MAX_PARTICLE_LENGTH]
    is_capitalized = not any(word.islower() for word in words)
    return bool(_NAME.fullmatch(text)) and (is_capitalized or text.islower())


def _mark_ids_as_records(rows: Sequence[Sequence[str]], kinds: list[_RowKind]) -> list[_RowKind]:
    """Return `kinds`, the kind of each of `rows`, with rows that start with an id changed to
    RECORD.

    This is for tables whose first column is the id. A row that was classified as a name or a
    sentence is changed if its first value has the same pattern of letters and digits as that of the
    rows above the possible footer.
    """
    end = kinds.index(_RowKind.BOILERPLATE) if _RowKind.BOILERPLATE in kinds else len(kinds)
    # The rows after the last blank one, or else the row before the boilerplate, may be a title.
    end = max(
        (index for index in range(end) if kinds[index] is _RowKind.BLANK), default=max(1, end - 1)
    )
    patterns = [_to_character_pattern(row[0]) if row else "" for row in rows]
    id_patterns = {
        patterns[index] for index in range(len(rows))[:end] if kinds[index] is not _RowKind.TOTALS
    }
    text_kinds = _RowKind.NAME, _RowKind.SENTENCE
    return [
        _RowKind.RECORD if kind in text_kinds and pattern and pattern in id_patterns else kind
        for kind, pattern in zip(kinds, patterns, strict=True)
    ]


def _to_character_pattern(value: str) -> str:
    """Return `value` with `a` for each run of letters and `9` for each run of digits."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", value.strip()))
