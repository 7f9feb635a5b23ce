"""How a person is identified: a person is a set of ids that are connected by emails or phones.

First, each record's id, emails and phones are hashed to 64-bit keys (see `identifiers.py`). An id
is hashed exactly as written. An email is trimmed and lowercased, and a Gmail address also gets a
key without its dots and +tag. A phone is converted to E.164, such as +17855550100. An email or a
phone is called a contact. Records with the same id key always belong to the same person, and a
record without an id links no ids.

Second, `resolve_persons` finds the contacts that occur more than once, and discards two types that
do not identify a person. A dummy contact is a placeholder, such as none@example.com, a noreply
address, or a phone that ends in 1234567890 or in nine equal digits. `contacts.py` marks one by
clearing the low 32 bits of its key. A shared contact is one that more than ten ids have in one
snapshot. A snapshot is a numbered set of records from one point in time. All current consumer files
together are snapshot 0, which is the only one in a scoring run. Other commands add the published
records of files that have since changed as snapshot 1. `show` and `forget` also add the stored
members and campaigns.

Third, each remaining contact links all the ids that have it. The connected components of that graph
are the persons, so links are transitive: if A and B share an email, and B and C share a phone, all
three are one person. An id without a link is a person by itself.

Finally, each person gets a key, which is the key of their first id: the id in the oldest file, then
the shortest, then the lowest. Files are ordered by the dates in their names, and otherwise by name,
not by modification time (see `consent/records/file_order.py`). Control groups depend on this key. A
new id in a later file leaves it unchanged, unless that id links two persons, who then both get the
earlier key. The key also changes if a new id sorts first in the same or an older file, as when one
export is replaced each night, or if the first id is removed or loses its link.

The inputs are two relations. `source_files` has the order of the consumer files. `linked_records`
has each record's id, keys and `snapshot`, from the score files (the Parquet files in which scored
records are stored). The outputs are four relations. `contacts(id_key, key, snapshot)` has every
contact of every id. `contact_holders` has the distinct rows of `contacts` whose contact occurs more
than once, or is in an optional table of the identifiers on a list such as the suppression list.
`shared_contacts(key)` lists the shared contacts. `persons(id_key, person_key)` has only the ids
that are linked to another id.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.identity.entries import ANY_CONTACT
from topeka.identity.keys import Keys, concatenate_keys
from topeka.relations import Relations, concatenate_stream

MAX_IDS_PER_CONTACT = 10  # a contact with more ids than this links none of them
RECORDS_PER_PARTITION = 12_000_000  # limits the memory that sorting the keys takes


def build_shared_contact_condition(key_column: str) -> str:
    """Return an SQL condition that is true if the contact key in `key_column` links no ids.

    That is so for a contact that too many ids share, which is in `shared_contacts`, and for a dummy
    contact such as none@example.com. A dummy's key has its low 32 bits cleared, which the mask
    4294967295 tests.
    """
    return f"({key_column} & 4294967295 = 0 OR {key_column} IN (FROM shared_contacts))"


def resolve_persons(relations: Relations, entries: str | None = None) -> None:
    """Link the ids in `linked_records` into persons by their common emails and phones.

    Defines the relations `contacts`, `contact_holders`, `shared_contacts` and `persons`, which the
    module docstring describes. `entries` may name a table of a list's identifiers, with the columns
    `kind` and `key`. `contact_holders` then also covers the contacts in that table.
    """
    relations.create_view(
        "contacts",
        "SELECT id_key, unnest(contact_keys) AS key, snapshot FROM linked_records "
        "WHERE id_key != 0",
    )
    entry_contacts_sql = (
        f"UNION ALL SELECT key FROM {entries} WHERE kind & {ANY_CONTACT} > 0" if entries else ""
    )
    relations.create_table(
        "contact_holders",
        "SELECT DISTINCT * FROM contacts SEMI JOIN (FROM duplicates "
        f"{entry_contacts_sql}) USING (key)",
        duplicates=find_duplicate_keys(relations, "SELECT key FROM contacts"),
    )
    # Count ids within each snapshot, so that a person's successive ids do not add up.
    relations.create_table(
        "shared_contacts",
        f"SELECT DISTINCT key FROM contact_holders GROUP BY key, snapshot "
        f"HAVING count(*) > {MAX_IDS_PER_CONTACT}",
    )
    edges = relations.fetch_table(f"""
        SELECT min(id_key) OVER (PARTITION BY key) AS first_key, id_key
        FROM contact_holders WHERE NOT {build_shared_contact_condition("key")}
        QUALIFY first_key != id_key""")
    # A person's key is that of their first id, ordered by file, length and text, so that a new id
    # in a later file does not become the key. A record of no current file counts as the oldest.
    relations.create_table(
        "persons",
        """
        WITH first_ids AS (
            SELECT component, arg_min(
                id_key, (coalesce(file_index, -1), strlen(consumer_id), consumer_id, id_key)
            ) AS person_key
            FROM linked_records JOIN components USING (id_key)
            LEFT JOIN source_files USING (source_key) GROUP BY component)
        SELECT id_key, person_key FROM components JOIN first_ids USING (component)""",
        components=_find_components(edges),
    )


def find_person_keys(relations: Relations, id_keys: Keys) -> Keys:
    """Return the key of the person to whom each of `id_keys` belongs, in the same order.

    An id that is linked to no other id is its own person key.
    """
    ids = pa.table({"id_key": id_keys})
    linked_ids = relations.fetch_table("FROM persons SEMI JOIN ids USING (id_key)", ids=ids)
    rows = pc.index_in(ids["id_key"], linked_ids["id_key"].combine_chunks())
    return np.asarray(pc.coalesce(linked_ids["person_key"].take(rows), ids["id_key"]))


def find_linked_ids(relations: Relations, id_keys: Keys) -> Keys:
    """Return the distinct keys of all ids that belong to the same persons as `id_keys`."""
    if not len(id_keys):
        return id_keys
    return relations.fetch_array(
        """
        SELECT id_key FROM ids UNION
        SELECT id_key FROM persons
        WHERE person_key IN (SELECT person_key FROM persons SEMI JOIN ids USING (id_key))""",
        ids=pa.table({"id_key": id_keys}),
    )


def find_duplicate_keys(relations: Relations, query: str) -> pa.Table:
    """Return a table of the values that occur more than once in the `key` column of `query`.

    The keys are sorted in partitions, whose number depends on the row count of `linked_records`.
    For 20 million keys, sorting takes half the time of GROUP BY, and a third of its memory.
    """
    record_count = relations.fetch_value("SELECT count(*) FROM linked_records")
    partition_count, duplicates = 1 + record_count // RECORDS_PER_PARTITION, []
    for partition in range(partition_count):
        partition_filter = f"WHERE (key >> 32) % {partition_count} = {partition}"
        condition = partition_filter if partition_count > 1 else ""
        batches = relations.iterate_batches(f"SELECT key FROM ({query}) {condition}")
        keys = concatenate_stream((batch["key"].to_numpy() for batch in batches), "uint64")
        keys.sort()
        is_repeat = keys[1:] == keys[:-1]
        is_repeat[1:] &= ~is_repeat[:-1]
        duplicates.append(keys[1:][is_repeat])
        del keys
    return pa.table({"key": concatenate_keys(duplicates)})


def _find_components(edges: pa.Table) -> pa.Table:
    """Return the connected component of each id in `edges`, which are pairs of id keys."""
    endpoints = concatenate_keys(column.to_numpy() for column in edges.columns)
    id_keys, indices = np.unique(endpoints, return_inverse=True)
    components = np.empty(0, np.int32)
    if len(edges):
        from scipy.sparse import coo_array, csgraph  # slow to import

        graph = coo_array(
            (np.ones(len(edges), bool), tuple(indices.reshape(2, -1))), (len(id_keys),) * 2
        )
        components = csgraph.connected_components(graph, directed=False)[1]
    return pa.table({"id_key": id_keys, "component": components})
