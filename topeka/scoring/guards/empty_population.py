"""Explaining why a consumer source has no valid rows."""

from collections.abc import Iterator

from topeka.config.consumers import MIN_ADULT_AGE
from topeka.consent.statuses import IS_OPT_OUT
from topeka.formatting import format_count
from topeka.relations import Relations
from topeka.schemas.score_file import RecordStatus
from topeka.scoring.columns import ScoringColumns

MAX_NAMED_COLUMNS = 5


def explain_no_valid_rows(relations: Relations, columns: ScoringColumns) -> str:
    """Return a sentence with each exclusion reason, its row count and the columns responsible.

    Requires the view `population`.
    """
    counts = dict(relations.fetch_rows("SELECT status, count(*) FROM population GROUP BY status"))
    age_header = columns.age.headers[0] if columns.age else "age"
    reasons = {
        RecordStatus.MINOR: f"suppressed as minors (under {MIN_ADULT_AGE}) by the "
        f"column '{age_header}'",
        RecordStatus.UNKNOWN_AGE: (
            f"suppressed for an unknown age in the column '{age_header}' (to include them, set "
            '[consumers] unknown_age = "adult")'
        ),
        RecordStatus.OPTED_OUT: "opted out by "
        + ", ".join(_list_origins(relations, columns, "active_opt_outs")),
        RecordStatus.NO_CONSENT: "without consent, or deleted, by "
        + ", ".join(
            _list_origins(relations, columns, f"suppressing_statuses WHERE NOT {IS_OPT_OUT}")
        ),
        RecordStatus.ERASED: "erased",
        RecordStatus.INVALID: "quarantined (`topeka check` lists the causes)",
    }
    parts = [
        f"{format_count(counts[status], 'row')} {reason.removesuffix(' by ')}"
        for status, reason in reasons.items()
        if status in counts
    ]
    return f"It has {'; '.join(parts) or 'no rows below its header'}."


def _list_origins(relations: Relations, columns: ScoringColumns, relation: str) -> Iterator[str]:
    """Yield a phrase for each of the five most frequent causes of suppression in `relation`.

    `relation` is SQL for rows with an `origin` column. Examples of the phrases are "the column
    'consent'" and "the suppression list".
    """
    headers = {
        consent_column.status_column_name: consent_column.header
        for consent_column in columns.identity.consent_columns
    }
    query = f"SELECT origin FROM {relation} GROUP BY origin ORDER BY count(*) DESC, origin"
    for (origin,) in relations.fetch_rows(f"{query} LIMIT {MAX_NAMED_COLUMNS}"):
        yield f"the column '{headers[origin]}'" if origin in headers else f"the {origin}"
