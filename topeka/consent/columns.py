"""The configured consent, opt-out and deletion columns, and the meaning of their values."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from topeka.classification.headers import (
    Topic,
    find_topic,
    is_explicit_consent_header,
    is_unambiguous_header,
)
from topeka.classification.vocabulary import (
    AFFIRMATIVE,
    NEGATIVE,
    Meaning,
    interpret_value,
    split_items,
)
from topeka.config.consumers import ConsentColumnSettings, Consumers
from topeka.config.headers import normalize_header
from topeka.config.toml import format_toml_value
from topeka.errors import SettingsError
from topeka.identity.keys import to_string_array
from topeka.regression.columns import normalise_category
from topeka.schemas.score_file import CONSENT_STATUS, ConsentStatus

type Setting = Literal["consent", "opt_out", "deleted"]

_OPT_OUT = ConsentStatus.SUPPRESSED | ConsentStatus.OPT_OUT


@dataclass(frozen=True)
class ConsentColumn:
    """A consent, opt-out or deletion column that the settings list."""

    header: str
    setting: Setting
    true_values: tuple[str, ...]

    def __repr__(self) -> str:
        """Return the text that `IdentityReader.digest` hashes.

        Manifests store that digest, so changing this text would invalidate every score file.
        """
        return f"Choice(header={self.header!r}, setting={self.setting!r}, yes={self.true_values!r})"

    @property
    def is_consent(self) -> bool:
        return self.setting == "consent"

    @property
    def status_column_name(self) -> str:
        """The name of the column that holds this column's values in a batch and a score file."""
        return CONSENT_STATUS + normalize_header(self.header)

    def interpret_column(self, values: Any) -> NDArray[np.uint8]:
        """Return the ConsentStatus of each of `values`."""
        encoded_values = to_string_array(values).fill_null("").dictionary_encode()
        interpret = self._interpret_consent if self.is_consent else self._interpret_exclusion
        statuses = [
            interpret(text, interpret_value(text)) for text in encoded_values.dictionary.to_pylist()
        ]
        return np.array(statuses, np.uint8).take(np.asarray(encoded_values.indices))

    @cached_property
    def _true_value_keys(self) -> frozenset[str]:
        return frozenset(map(normalise_category, self.true_values))

    @cached_property
    def _is_second_consent(self) -> bool:
        """Whether this is a consent column that is listed under `opt_out` or `deleted`.

        An example is `{ column = "sms_consent", yes = ["no"] }`. In such a column, a negative value
        suppresses the record and an affirmative one does not.
        """
        meanings = set(map(interpret_value, self.true_values))
        is_consent = meanings & NEGATIVE or (
            self.true_values and find_topic(self.header) is Topic.CONSENT
        )
        return bool(is_consent) and not meanings & AFFIRMATIVE

    def _interpret_consent(self, text: str, meaning: Meaning) -> ConsentStatus:
        """Return the status of one value of a `consent` column."""
        if normalise_category(text) in self._true_value_keys:
            return ConsentStatus.YES
        if meaning is Meaning.EMPTY:
            return ConsentStatus.SUPPRESSED | ConsentStatus.EMPTY
        if meaning in (*NEGATIVE, Meaning.OPT_OUT):
            return _OPT_OUT
        if self.true_values or meaning in (Meaning.NOT_GRANTED, Meaning.DELETION):
            return ConsentStatus.SUPPRESSED
        if meaning in AFFIRMATIVE:
            return ConsentStatus.YES
        return ConsentStatus.SUPPRESSED | ConsentStatus.UNCLEAR

    def _interpret_exclusion(self, text: str, meaning: Meaning) -> ConsentStatus:
        """Return the status of one value of an `opt_out` or `deleted` column."""
        # A deleted record is often a merged duplicate, so it does not suppress linked ids.
        true_status = _OPT_OUT if self.setting == "opt_out" else ConsentStatus.SUPPRESSED
        if meaning is Meaning.OPT_OUT:
            return _OPT_OUT
        if not self._true_value_keys.isdisjoint(
            map(normalise_category, (text, *split_items(text)))
        ):
            return true_status
        if meaning is Meaning.EMPTY:
            return ConsentStatus.EMPTY
        if self._is_second_consent and meaning in AFFIRMATIVE | NEGATIVE:
            return true_status if meaning in NEGATIVE else ConsentStatus.YES
        is_permission = normalise_category(text) in ("allow", "send")
        if is_permission or meaning in (Meaning.FALSE, Meaning.SUBSCRIBED):
            return ConsentStatus.YES
        if self.true_values:
            return (
                ConsentStatus.SUPPRESSED if meaning is Meaning.DELETION else ConsentStatus.NEUTRAL
            )
        is_list = text.startswith("[")  # a list of opt-out reasons
        is_clear = meaning in (Meaning.TRUE, Meaning.DATE, Meaning.DELETION) or text in ("x", "X")
        return true_status if is_clear or is_list else true_status | ConsentStatus.UNCLEAR


def list_consent_columns(consumers: Consumers) -> list[ConsentColumn]:
    """Return the opt-out, deletion and consent columns that `consumers` lists.

    Raises SettingsError if a column is listed twice, or under the setting with the opposite
    meaning.
    """
    columns_by_setting: dict[Setting, Any] = {
        "opt_out": consumers.opt_out or (),
        "deleted": consumers.deleted,
        "consent": filter(None, [consumers.consent]),
    }
    consent_columns = [
        ConsentColumn(column.column, setting, column.yes)
        if isinstance(column, ConsentColumnSettings)
        else ConsentColumn(column, setting, ())
        for setting, columns in columns_by_setting.items()
        for column in columns
    ]
    label_counts = Counter(consent_column.status_column_name for consent_column in consent_columns)
    for consent_column in consent_columns:
        _validate_polarity(consent_column)
        if label_counts[consent_column.status_column_name] > 1:
            raise SettingsError(
                f"Column '{consent_column.header}' is listed twice in [consumers] consent, opt_out "
                "and deleted. Keep one entry."
            )
    return consent_columns


def _validate_polarity(column: ConsentColumn) -> None:
    """Raise SettingsError if an opt-out header is listed under `consent`, or the reverse.

    A yes has opposite meanings in the two types of column. A `column` whose settings list its yes
    values is always accepted.
    """
    header = column.header
    if column.is_consent:
        is_reversed = find_topic(header) is Topic.OPT_OUT
    else:
        is_reversed = column.setting == "opt_out" and is_explicit_consent_header(header)
        is_reversed &= "status" not in normalize_header(header)
    if is_reversed and not column.true_values and is_unambiguous_header(header):
        other_setting = "opt_out" if column.is_consent else "consent"
        raise SettingsError(
            f"[consumers] {column.setting} lists column '{header}', but a yes in that column seems "
            f"to have the opposite meaning. Write {other_setting} = {format_toml_value(header)}, "
            f"or list the values that count as a yes: {column.setting} = "
            f"{format_toml_value({'column': header, 'yes': ['…']})}."
        )
