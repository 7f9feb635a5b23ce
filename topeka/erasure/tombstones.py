"""Tombstones: salted hashes of erased identifiers, which keep the erased persons suppressed.

They are stored twice, in the tables and in `.topeka/erased/`, so that either copy can be lost.

A strong tombstone is the hash of a key. A weak one is the hash of `weaken_keys(key)`, and is used
for an identifier that may also be another person's. The effect on a record depends on the
identifier that matches.

If its id has a strong tombstone, the record is erased.

If a contact has a strong tombstone, the record is suppressed. A weak one has the same effect,
unless more than ten ids share the contact. With either type, the contact's text is removed from
every record.

A loose id is an id without letter case, leading zeros and spreadsheet formatting. If a record's
loose id has a strong tombstone, the record is suppressed unless the erased id is in the source.
With a weak one, it is suppressed if it has no contact.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from topeka.config.project import Project
from topeka.errors import StoreError
from topeka.identity.identifiers import find_email_ids, flatten_contact_keys, group_keys_by_row
from topeka.identity.keys import (
    EMPTY_ID_KEY,
    Keys,
    Mask,
    get_id_keys,
    hash_strings,
    mix_bits,
    to_string_array,
)
from topeka.schemas.score_file import CONSUMER_ID, LOOSE_KEY
from topeka.storage.database import tables
from topeka.storage.database.connection import list_stores, open_transaction
from topeka.storage.files import sync_to_disk, write_atomically

_DIRECTORY = "erased"
_BUCKET_BITS = 20


class Tombstone(NamedTuple):
    """The salted hash of one erased identifier."""

    digest: str  # SHA-256 of the salt, followed by a key or by the text of an id
    salt: str
    bucket: int  # a few bits of the key, so that only keys in the same bucket need be hashed


@dataclass(frozen=True)
class ErasureMatches:
    """How each record of a table matches the tombstones.

    `is_erased` marks the records of erased ids. `is_linked` marks those that have an erased
    person's own contact, or that have no contact and a variant of an erased id. `resembles_erased`
    marks those whose id equals an erased one apart from formatting, such as 7 for 007.
    """

    is_erased: Mask
    is_linked: Mask
    resembles_erased: Mask
    contact_keys: pa.ListArray  # those that have a tombstone of either kind

    @property
    def may_be_erased_person(self) -> Mask:
        return self.is_erased | self.is_linked | self.resembles_erased


@dataclass(frozen=True)
class Tombstones:
    """A set of tombstones, with vectorized lookups."""

    hashes: frozenset[Tombstone] = frozenset()
    problem: StoreError | None = field(default=None, compare=False)  # why some may be missing

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def require_complete(self) -> Tombstones:
        """Return this set, or raise StoreError if a damaged file may have left it incomplete."""
        if self.problem:
            raise self.problem
        return self

    def contains_keys(self, keys: Keys, ids: Any = None) -> Mask:
        """Return a mask of the `keys` that have a tombstone.

        For id keys, `ids` may give the text of each, so that a tombstone that hashes the text of an
        id matches too.
        """
        is_match = np.zeros(len(keys), bool)
        for salt, (buckets, digests) in self._index_by_salt.items():
            is_candidate = buckets[_compute_buckets(salt, keys)]
            variants = [_format_keys(keys[is_candidate])]
            if ids is not None:
                variants.append(to_string_array(ids).filter(is_candidate).to_pylist())
            for texts in variants:
                matches = [_compute_digest(salt, text) in digests for text in texts]
                is_match[is_candidate] |= np.array(matches, bool)
        return is_match & (keys != EMPTY_ID_KEY)

    def contains_contacts(self, keys: Keys) -> Mask:
        """Return a mask of the contact `keys` that belonged to an erased person.

        This includes contacts that the person shared with others.
        """
        return self.contains_keys(keys) | self.contains_keys(weaken_keys(keys))

    def match_ids(self, ids: pa.Array, id_keys: Keys) -> Mask:
        """Return a mask of the `ids` that are erased, or are themselves erased emails."""
        is_erased = self.contains_keys(id_keys, ids)
        if self:
            rows, contact_keys = find_email_ids(ids.fill_null(""))
            is_erased[rows[self.contains_keys(contact_keys)]] = True
        return is_erased

    def match_records(self, records: pa.Table) -> ErasureMatches:
        """Return which of `records` match a tombstone by their id, an id variant or a contact."""
        rows, keys = flatten_contact_keys(records)
        loose_keys = records[LOOSE_KEY].to_numpy()
        is_strong = self.contains_keys(keys)
        has_tombstone = is_strong | self.contains_keys(weaken_keys(keys))
        is_linked = self.contains_keys(weaken_keys(loose_keys))
        is_linked[rows] = False
        is_linked[rows[is_strong]] = True
        id_keys = get_id_keys(records)
        return ErasureMatches(
            # A record without an id is identified by its contacts alone.
            self.match_ids(to_string_array(records[CONSUMER_ID]), id_keys)
            | (is_linked & (id_keys == EMPTY_ID_KEY)),
            is_linked,
            self.contains_keys(loose_keys),
            group_keys_by_row(rows[has_tombstone], keys[has_tombstone], len(records)),
        )

    @cached_property
    def _index_by_salt(self) -> dict[str, tuple[Mask, set[str]]]:
        salts = {tombstone.salt for tombstone in self.hashes}
        index = {salt: (np.zeros(1 << _BUCKET_BITS, bool), set[str]()) for salt in salts}
        for digest, salt, bucket in self.hashes:
            index[salt][0][bucket] = True
            index[salt][1].add(digest)
        return index


def weaken_keys(keys: Keys) -> Keys:
    """Transform `keys` into the keys under which their weak tombstones are stored.

    A weak tombstone marks an identifier that may also be another person's, such as a shared phone.
    Stored tombstones depend on this arithmetic, so it must not change.
    """
    return mix_bits(keys ^ np.uint64(0x7765616B))


def create_tombstones(salt: str, keys: Keys) -> set[Tombstone]:
    """Return a tombstone for each of `keys`, hashed with `salt`."""
    pairs = zip(_format_keys(keys), _compute_buckets(salt, keys).tolist(), strict=True)
    return {Tombstone(_compute_digest(salt, text), salt, bucket) for text, bucket in pairs}


def read_tombstones(project: Project) -> Tombstones:
    """Return the union of the tombstones in the files and in the tables.

    `problem` is set if a file is damaged and the tables cannot replace it.
    """
    file_tombstones, damaged_paths = _read_files(project)
    table_tombstones = frozenset[Tombstone]().union(
        *map(read_table_tombstones, list_stores(project))
    )
    problem = None
    if damaged_paths and table_tombstones <= file_tombstones:
        problem = StoreError(
            f"{damaged_paths[0]} is damaged, and the database does not have its erasures. Restore "
            "it from a backup, or delete it and repeat the `topeka forget` that wrote it."
        )
    return Tombstones(file_tombstones | table_tombstones, problem)


def read_table_tombstones(store: Project) -> frozenset[Tombstone]:
    """Return the tombstones in the `topeka_forgotten` table of `store`."""
    with open_transaction(store) as connection:
        return frozenset(Tombstone(*row) for row in tables.read_tombstone_rows(connection))


def write_tombstones(
    project: Project, hashes: Iterable[Tombstone], path: Path | None = None
) -> None:
    """Write `hashes` to `path`, or by default to a new file in `.topeka/erased/`.

    File names are unique, so copying two backups into one directory merges their erasures.
    """
    directory = project.ensure_directory(_DIRECTORY)
    with write_atomically(path or directory / f"{uuid4().hex}.json") as temporary_path:
        temporary_path.write_text(json.dumps(sorted(hashes)))
    sync_to_disk(directory)


def rebuild_tombstone_files(project: Project, tombstones: Tombstones) -> None:
    """Write the tombstones that only the tables have to disk, replacing any damaged files."""
    file_tombstones, damaged_paths = _read_files(project)
    if missing_tombstones := tombstones.hashes - file_tombstones:
        for path in damaged_paths:
            write_tombstones(project, missing_tombstones, path)
        if not damaged_paths:
            write_tombstones(project, missing_tombstones)


def _read_files(project: Project) -> tuple[frozenset[Tombstone], list[Path]]:
    """Return the tombstones in the valid JSON files, and the paths of the malformed files."""
    hashes, damaged_paths = set[Tombstone](), []
    for path in (project.state_directory / _DIRECTORY).glob("*.json"):
        try:
            hashes.update(Tombstone(*fields) for fields in json.loads(path.read_bytes()))
        except ValueError, TypeError:
            damaged_paths.append(path)
    return frozenset(hashes), damaged_paths


def _format_keys(keys: Keys) -> list[str]:
    return [f"\0{key}" for key in keys.tolist()]  # no id starts with NUL


def _compute_digest(salt: str, text: str) -> str:
    return sha256(f"{salt}{text}".encode()).hexdigest()


def _compute_buckets(salt: str, keys: Keys) -> np.ndarray:
    return (mix_bits(keys ^ hash_strings([salt])) >> np.uint64(64 - _BUCKET_BITS)).view(np.int64)
