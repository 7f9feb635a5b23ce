"""Selecting which columns become features, and recording why the others are excluded."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from topeka.config.headers import normalize_header
from topeka.config.model import SIDES, Feature
from topeka.regression.columns import Vector
from topeka.scaffolding.census import pums
from topeka.scaffolding.detection import exclusions
from topeka.scaffolding.detection.address import find_address_columns, has_us_evidence
from topeka.scaffolding.detection.target import find_latest_observation_time, is_observation_time
from topeka.scaffolding.features.candidates import FeatureCandidate, infer_feature_candidate
from topeka.scaffolding.features.empty_values import EmptyMeaning, infer_empty_meaning
from topeka.scaffolding.features.pairing import ColumnPair, pair_columns
from topeka.scaffolding.features.ranking import is_near_copy_of_target, select_strongest_candidates
from topeka.scaffolding.preview import ColumnValues, Preview


@dataclass(frozen=True)
class FeatureSelection:
    """The proposed features, and the reason for each excluded column."""

    candidates: dict[str, FeatureCandidate]  # by feature name
    empty_meanings: dict[str, EmptyMeaning | None]  # by feature name
    # The last year or date on which salaries were observed, by the name of training's column.
    latest_observation_times: dict[str, int | date]
    observation_time_column: ColumnValues | None  # set even if it has only one value
    exclusion_reasons: dict[str, str]  # by column name
    area: Feature | None = None

    @property
    def area_name(self) -> str:
        return "area income" if "area" in self.candidates else "area"

    @property
    def has_features(self) -> bool:
        return bool(self.area) or any(candidate.is_ready for candidate in self.candidates.values())

    @property
    def feature_types(self) -> set[str]:
        types: set[str] = {candidate.type for candidate in self.candidates.values()}
        return types | {"area"} if self.area else types


def select_features(
    training: Preview,
    consumers: Preview,
    target: str,
    salary: Vector,
    ids: Sequence[str],
    today: date,
) -> FeatureSelection:
    """Propose features from the columns that `training` and `consumers` have in common.

    `target` is the header of the salary column, and `salary` has its parsed values. The columns
    named in `ids` are excluded, and `today` is the reference date for ages. The result also has the
    reason for each excluded training column.
    """
    repeated_headers = (*training.repeated_headers, *consumers.repeated_headers)
    exclusion_reasons = dict.fromkeys(
        repeated_headers, "two columns have this name (see repeated_columns)"
    )
    id_keys = set(map(normalize_header, ids))
    if area := _select_area_feature(training, consumers):
        training, consumers = (
            preview.drop_columns(
                header
                for part, header in area.get_address_headers(side).items()
                if part in ("zip", "puma")
            )
            for preview, side in zip((training, consumers), SIDES, strict=True)
        )
    training_columns = []
    latest_observation_times: dict[str, int | date] = {}
    training_only_columns = (
        column for key, column in training.columns.items() if key not in consumers.columns
    )
    observation_time_column = next(filter(is_observation_time, training_only_columns), None)
    for key, column in training.columns.items():
        if key == normalize_header(target):
            continue
        if column is observation_time_column and (
            latest_time := find_latest_observation_time(column, salary)
        ):
            latest_observation_times[column.name] = latest_time
        elif key in id_keys:
            exclusion_reasons[column.name] = "an id"
        elif reason := exclusions.find_exclusion_reason(column, training, target):
            exclusion_reasons[column.name] = reason
        else:
            training_columns.append(column)
    consumer_columns = [
        column
        for key, column in consumers.columns.items()
        if key not in id_keys and not exclusions.find_prohibition_reason(column, target)
    ]
    pairs = pair_columns(training_columns, consumer_columns)
    paired_names = [pair.training.name for pair in pairs]
    exclusion_reasons |= {
        column.name: "not in the consumer files"
        for column in training_columns
        if column.name not in paired_names
    }
    census_names = paired_names if pums.is_census_file(training) else []
    results = {pair: _build_candidate(pair, census_names, salary, today) for pair in pairs}
    exclusion_reasons |= {
        pair.training.name: result for pair, result in results.items() if isinstance(result, str)
    }
    usable_candidates = [
        candidate for candidate in results.values() if isinstance(candidate, FeatureCandidate)
    ]
    selected_candidates = select_strongest_candidates(usable_candidates, salary)
    exclusion_reasons |= {
        candidate.pair.training.name: "adds little to the features above"
        for candidate in usable_candidates
        if candidate not in selected_candidates
    }
    candidates: dict[str, FeatureCandidate] = {}
    for candidate in selected_candidates:
        name = _choose_feature_name(candidate.pair, {*training.columns, *candidates})
        candidates[name] = candidate
    empty_meanings = {
        name: infer_empty_meaning(candidate, usable_candidates, salary)
        for name, candidate in candidates.items()
    }
    if any("date" in candidate.training.steps for candidate in selected_candidates):
        # The observation date becomes `as_of`.
        latest_observation_times = {
            name: latest
            for name, latest in latest_observation_times.items()
            if not isinstance(latest, date)
        }
    return FeatureSelection(
        candidates,
        empty_meanings,
        latest_observation_times,
        observation_time_column,
        exclusion_reasons,
        area,
    )


def _select_area_feature(training: Preview, consumers: Preview) -> Feature | None:
    """Return an area feature if both sources have a usable US location, or else None.

    `consumers` must have ZIP codes. `training` must have ZIP codes too, or be a Census file with
    state or Public Use Microdata Area columns.
    """
    if not (address := find_address_columns(consumers)) or not address.zip:
        return None
    if census_columns := pums.find_area_columns(training):
        return Feature(type="area", training=census_columns, consumers=address)
    training_address = find_address_columns(training)
    if (
        training_address
        and training_address.zip
        and any(map(has_us_evidence, (training_address, address)))
    ):
        return Feature(type="area", training=training_address, consumers=address)
    return None


def _build_candidate(
    pair: ColumnPair, census_names: Sequence[str], salary: Vector, today: date
) -> FeatureCandidate | str:
    """Return the proposed feature for `pair`, or the reason for excluding it.

    A column is also excluded if it depends on one of the Census columns `census_names`, or if it is
    nearly a copy of `salary`.
    """
    if parent_name := pums.find_parent_variable(pair.training.name, census_names):
        return f"nested in {parent_name}, so it would absorb part of that column's effect"
    candidate = infer_feature_candidate(pair, today)
    if isinstance(candidate, str) or pair.topic in ("age", "occupation"):  # these may determine pay
        return candidate
    leaks_target = is_near_copy_of_target(candidate.training, salary)
    return "leaks the target: it is nearly a copy" if leaks_target else candidate


def _choose_feature_name(pair: ColumnPair, used_names: set[str]) -> str:
    """Return the name of the feature for `pair`.

    It is the pair's topic, such as "education", if the two headers differ and the topic is not in
    `used_names`. Otherwise it is the training header.
    """
    if pair.topic and not pair.has_same_name and pair.topic not in used_names:
        return pair.topic
    name = pair.training.name
    return "intercept (column)" if name == "intercept" else name  # θ has an entry of that name
