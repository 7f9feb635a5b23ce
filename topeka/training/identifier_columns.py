"""Detects whether a training source has a column by which an erasure could match a row."""

from collections.abc import Iterable

from topeka.classification.headers import is_contact_header
from topeka.config.consumers import Consumers
from topeka.config.headers import normalize_header


def has_identifier_column(headers: Iterable[str], consumers: Consumers) -> bool:
    """Return whether `headers` include the consumers' id, or an email or a phone column."""
    keys = set(map(normalize_header, headers))
    single_columns = "consumer_id", *consumers.email, *consumers.phone
    return (
        keys.issuperset(map(normalize_header, consumers.id))
        or not keys.isdisjoint(map(normalize_header, single_columns))
        or any(map(is_contact_header, keys))
    )
