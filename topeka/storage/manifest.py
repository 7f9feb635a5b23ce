"""The manifest: the inputs of the published audiences, stored in the same transaction."""

from collections.abc import Set
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from topeka.config.condition import EPOCH
from topeka.config.project import Project
from topeka.config.rule import Rule
from topeka.errors import StoreError
from topeka.storage.database.connection import execute_sql, open_transaction

# The fields whose keys in the stored JSON are not their names.
_JSON_KEYS = {
    "personal_contacts": "own_contacts",
    "shared_contacts": "repeating_contacts",
    "configured_keys": "choices",
    "opt_out_values": "refusals",
    "deletion_values": "deletions",
    "fingerprint": "stamp",
    "score_files": "parts",
    "accepted_features": "accepted",
    "unknown_shares": "unknown",
    "detected_columns": "findings",
    "id_count": "people",
    "status_counts": "counts",
    "columns_digest": "recipe",
    "identity_digest": "reading",
}


class _StoredModel(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: _JSON_KEYS.get(name, name),
        populate_by_name=True,
    )


class DetectedColumns(_StoredModel):
    """The consent and contact columns detected in a consumer file, cached for runs that skip it."""

    contacts: Set[str] = frozenset()  # "email" and "phone", if it has them
    # The headers of contact columns that the settings do not name.
    personal_contacts: Set[str] = frozenset()
    shared_contacts: Set[str] = frozenset()  # whose values many customers share
    configured_keys: Set[str] = frozenset()  # of the settings' consent and opt-out columns
    vendors: Set[str] = frozenset()  # whose layout the file has
    # The headers of the other columns that would suppress a record.
    opt_outs: Set[str] = frozenset()
    consents: Set[str] = frozenset()
    deleted: Set[str] = frozenset()
    # Pairs of a header and a value, such as "unsubscribed" or "deleted".
    opt_out_values: Set[tuple[str, str]] = frozenset()
    deletion_values: Set[tuple[str, str]] = frozenset()
    ambiguous: Set[str] = frozenset()  # those of the headers above that may mean something else
    flags: Set[str] = frozenset()  # the headers of yes/no columns of unknown meaning
    # "record" if an id or an email is not ASCII, and "refusal" if that record is also an opt-out.
    non_ascii: Set[str] = frozenset()
    date_orders: Set[str] = frozenset()  # the orders that values of `updated` require

    def __or__(self, other: DetectedColumns) -> DetectedColumns:
        return DetectedColumns(**{name: values | getattr(other, name) for name, values in self})


class ConsumerFile(_StoredModel):
    """One consumer file or query, and the names of the score files that hold its records."""

    name: str
    fingerprint: str | None = None  # changes whenever the file is written; a query has none
    digest: str | None = None  # of its content
    score_files: tuple[str, ...] = ()  # small consumer files share one
    accepted_features: tuple[str, ...] = ()  # whose sudden change was accepted with --force
    # For each feature and the consent column, the share of rows where it is empty or unseen.
    unknown_shares: dict[str, float] = {}
    detected_columns: DetectedColumns = DetectedColumns()
    day_first: bool = False  # how its `updated` column is read
    modified_at: datetime | None = None  # the earliest time at which its content is known to exist

    @property
    def name_and_digest(self) -> tuple[str, str | None]:
        """The name and content digest, which are equal in two runs if the file has not changed."""
        return self.name, self.digest

    def __add__(self, other: ConsumerFile) -> ConsumerFile:
        """Return this file with the score files and detected columns of `other` added."""
        return self.replace_fields(
            score_files=self.score_files + other.score_files,
            detected_columns=self.detected_columns | other.detected_columns,
        )

    def replace_fields(self, **changes: Any) -> ConsumerFile:
        """Return a copy with the fields in `changes` replaced."""
        return self.model_copy(update=changes)


class AudienceSize(_StoredModel):
    """The size of an audience on one day."""

    day: date
    size: int  # including the control group


class Trends(_StoredModel):
    """The measurements across scorings from which the monitoring alerts are derived."""

    scored_at: datetime | None = None
    source_modified_at: datetime | None = None  # the latest `modified_at` of the consumer files
    sizes: dict[str, tuple[AudienceSize, ...]] = {}  # by audience, from its peak to its last size


class Manifest(_StoredModel):
    """The model, settings, files and rules from which the published audiences were computed."""

    generation: int = 0  # incremented on each change, for optimistic locking
    model_version: int | None = None
    model_run: str | None = None
    columns_digest: str | None = None  # of the settings that decide what a score file holds
    identity_digest: str | None = None  # of the settings for the identity and consent columns
    files: tuple[ConsumerFile, ...] = ()  # the oldest first
    id_count: int = 0
    status_counts: tuple[int, ...] = ()  # of the records, indexed by RecordStatus
    rules: dict[str, Rule] = {}
    today: date = EPOCH  # the day on which they were applied
    snapshots: dict[str, str] = {}  # "table/audience" → a file with a copy of its members
    blocklist: str = ""  # a file with the suppressed ids and their reasons
    quarantine: dict[str, str] = {}  # source → a digest of its rows in the table
    facts: dict[str, Any] = {}  # aggregates for the report
    known_headers: tuple[str, ...] = ()  # the key of every header read, or accepted as absent
    trends: Trends = Trends()

    @property
    def score_files(self) -> set[str]:
        return {name for file in self.files for name in file.score_files}

    def require_audience(self, audience: str) -> None:
        """Raise StoreError if `audience` is not published."""
        if audience not in self.rules:
            names_hint = f"Choose from: {', '.join(self.rules)}. " if self.rules else ""
            raise StoreError(
                f"No audience '{audience}' is published. {names_hint}`topeka score` publishes the "
                "audiences that the settings define."
            )


def read_manifest(project: Project) -> Manifest:
    """Read the project's manifest in a new transaction."""
    with open_transaction(project) as connection:
        return fetch_manifest(connection)


def fetch_manifest(connection: sa.Connection) -> Manifest:
    """Read the manifest through an open `connection`."""
    manifest_json = execute_sql(connection, "SELECT published FROM topeka_state").scalar_one()
    return Manifest.model_validate_json(manifest_json)


def count_members(connection: sa.Connection, table: str, audience: str) -> int:
    """Return the number of rows of `audience` in `table`."""
    sql = f"SELECT count(*) FROM {table} WHERE audience = :audience"
    return int(execute_sql(connection, sql, audience=audience).scalar_one())


def save_manifest(connection: sa.Connection, manifest: Manifest) -> None:
    """Store `manifest` as the next generation.

    Raises StoreError if another writer has stored one since `manifest.generation` was read.
    """
    next_manifest = manifest.model_copy(update={"generation": manifest.generation + 1})
    result = execute_sql(
        connection,
        "UPDATE topeka_state SET generation = generation + 1, published = :published "
        "WHERE generation = :generation",
        published=next_manifest.model_dump_json(exclude_defaults=True, by_alias=True),
        generation=manifest.generation,
    )
    if not result.rowcount:
        raise StoreError(
            "Another copy of this project published to the same tables during this run, so this "
            "run changed nothing. Run it again, and give each project its own [project] name."
        )
