"""The result type of the address and job title lookups, and the non-answers that both ignore.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules.
"""

from dataclasses import dataclass
from typing import Any

from topeka.regression.columns import Mask, Vector

# Lower-case values that people type into a form when they have no answer.
NON_ANSWERS = frozenset({"", "-", "--", "?", "n/a", "none", "null", "nan", "unknown", "tbd"})


@dataclass(frozen=True, eq=False)
class Matches:
    """The result of looking up a column of addresses or job titles.

    `indices` has each row's income index. `labels` has what the row matched: the kind of area, such
    as "ZIP code", or an occupation's name. Both are missing for a row without a match.
    """

    indices: Vector
    labels: Any  # a pandas Categorical
    is_unmatched: Mask  # the row has a value that the lookup should have matched, and did not
