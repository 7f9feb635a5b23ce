"""The columns of a score file, which holds a batch of consumer records and their scores.

The column names and enum values are stored in users' files, so changing one requires incrementing
FORMAT.
"""

from enum import IntEnum, IntFlag

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from topeka.config.headers import normalize_header
from topeka.sources.columns.conversions import MATCHED_PREFIX

FORMAT = 6  # incrementing it makes the next run read every consumer file again

# The identity columns, which every score file has. Queries use these names literally.
SOURCE_KEY = "source_key"  # a 64-bit hash of the consumer file's name
ROW_NUMBER = "row_number"  # in that file
KEY = "id_key"  # a 64-bit hash of the id exactly as it is written, or 0 if there is no id
LOOSE_KEY = "loose_key"  # a hash of the id that ignores case and spreadsheet formatting
CONTACT_KEYS = "contact_keys"  # a list of hashes, one for each of the record's emails and phones
CONSUMER_ID = "consumer_id"
EMAIL, PHONE = CONTACTS = "email", "phone"
UPDATED = "updated"  # the record's Unix time, reading 01/02 as 2 January
UPDATED_DAY_FIRST = "updated_day_first"  # the same, reading it as 1 February
STATUS = "status"  # the RecordStatus that the record has on its own
AGE_GROUP = "age_group"  # an AgeGroup
IS_MALFORMED = "is_malformed"  # whether the row could not be split into its columns
SUSPECT_CONTACT_KEYS = "suspect_contact_keys"  # of the emails and phones in a malformed row
# How the record matches the tombstones. See erasure/tombstones.py.
IS_LINKED_TO_ERASED = "is_linked_to_erased"
RESEMBLES_ERASED = "resembles_erased"
ERASED_CONTACT_KEYS = "erased_contact_keys"

# Null unless a model has scored the file.
SALARY = "salary"  # the prediction for a valid record, and NaN for any other
FALLBACK = "fallback"  # the index in `Model.distributions` for its interval and probability
VALIDATION_ERRORS = "faults"  # the record's failed checks, as rows for the quarantine table

_KEY_LIST = pa.list_(pa.uint64())
_VALIDATION_ERROR = pa.struct(
    {ROW_NUMBER: pa.int64(), "column_name": pa.string(), "reason": pa.string()}
)
FIXED_COLUMNS = pa.schema(
    {
        SOURCE_KEY: pa.uint64(),
        ROW_NUMBER: pa.int64(),
        KEY: pa.uint64(),
        LOOSE_KEY: pa.uint64(),
        CONTACT_KEYS: _KEY_LIST,
        **dict.fromkeys((CONSUMER_ID, *CONTACTS), pa.large_string()),
        **dict.fromkeys((UPDATED, UPDATED_DAY_FIRST), pa.float64()),
        **dict.fromkeys((STATUS, AGE_GROUP), pa.int8()),
        IS_MALFORMED: pa.bool_(),
        SUSPECT_CONTACT_KEYS: _KEY_LIST,
        **dict.fromkeys((IS_LINKED_TO_ERASED, RESEMBLES_ERASED), pa.bool_()),
        ERASED_CONTACT_KEYS: _KEY_LIST,
        SALARY: pa.float64(),
        FALLBACK: pa.int16(),
        VALIDATION_ERRORS: pa.list_(_VALIDATION_ERROR),
    }
)

# Each of these is the prefix of several column names.
FEATURE = "@feature "  # one for each of the model's features
WHERE = "@where "  # one for each column that an audience's `where` tests
CARRY = "@carry "  # one for each of [consumers] carry
AUDIT = "@audit "  # one for each of [consumers] audit
CONSENT_STATUS = "answer: "  # one for each consent or opt-out column
MATCH = MATCHED_PREFIX + FEATURE  # one for each feature with a lookup: the name of what it matched
SOURCE_COLUMNS = (FEATURE, WHERE, CARRY, AUDIT, MATCH)  # those that hold the source's own values

Statuses = NDArray[np.int8]


class RecordStatus(IntEnum):
    """The status of a record. Only a valid record can be in an audience."""

    VALID = 0
    INVALID = 1
    # Where several of the next four apply, the greatest is reported.
    MINOR = 2
    NO_CONSENT = 3  # the consent is neither a yes nor an explicit opt-out
    OPTED_OUT = 4
    ERASED = 5  # a score file keeps the keys of such a record, and none of its values
    SUPERSEDED = 6  # the id has a later record
    SUSPECT = 7  # a marker that a malformed row may be this id's latest record
    UNKNOWN_AGE = 8


# The statuses that count as suppressed, by their names in a run's summary.
SUPPRESSION_REASONS = {
    "opt_out": RecordStatus.OPTED_OUT,
    "no_consent": RecordStatus.NO_CONSENT,
    "minor": RecordStatus.MINOR,
    "unknown_age": RecordStatus.UNKNOWN_AGE,
    "erased": RecordStatus.ERASED,
}


class AgeGroup(IntEnum):
    ADULT = 0
    MINOR = 1  # or possibly one, as in the band 16-24
    UNKNOWN = 2


class ConsentStatus(IntFlag):
    """The meaning of one value in a consent or opt-out column, as bit flags."""

    YES = 0
    SUPPRESSED = 1
    OPT_OUT = 2  # an explicit opt-out, which also covers the person's other ids
    UNCLEAR = 4
    EMPTY = 8
    UNREAD = 16  # the row is malformed, or its file has no such column
    NEUTRAL = 32  # another value in an opt-out column: no opt-out and no resubscription


def get_fallback_indices(records: pa.Table) -> NDArray[np.int16]:
    """Return the `fallback` column of `records` as an array, with 0 for null.

    Each value is the index in `Model.distributions` of the salary distribution from which the
    record's interval and probability are computed.
    """
    return np.asarray(records[FALLBACK].fill_null(0), np.int16)


def build_where_label(name: str, kind: str) -> str:
    """Return the name of the score file column that stores the source column `name`.

    The column is stored for an audience's `where` condition, whose type, such as "date", is `kind`.
    """
    return f"{WHERE}{kind} {normalize_header(name)}"


def parse_where_label(label: str) -> str:
    """Return the normalized source header in `label`, a result of `build_where_label`."""
    return label.removeprefix(WHERE).partition(" ")[2]
