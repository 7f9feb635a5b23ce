"""Attributing an audience's growth to unknown feature values in new records."""

import numpy as np
import pyarrow as pa

from topeka.audience.rules import evaluate_salary_conditions
from topeka.config.rule import Rule
from topeka.identity.keys import Keys
from topeka.schemas.score_file import FALLBACK, FEATURE, SALARY, STATUS, RecordStatus
from topeka.scoring.context import ScoringContext
from topeka.scoring.population import Population
from topeka.scoring.prediction import extract_features
from topeka.storage.scores.records import fetch_latest_records, has_status, is_absent

SAMPLE_SIZE = 5000  # ids, both of the qualified records and of the donors


def count_qualified_by_unknown_values(
    context: ScoringContext, population: Population, id_keys: Keys, rule: Rule, cutoff: float
) -> int:
    """Estimate how many of `id_keys` are new, and meet `rule` only for lack of a value.

    In a sample of the ids that the previous run did not have, each unknown feature value is
    replaced by that of an existing id (hot-deck imputation). An id is counted if its new prediction
    fails the salary conditions of `rule`, or is not above the salary `cutoff`. The count is scaled
    to all of `id_keys`.
    """
    model, relations = context.champion.model, population.relations
    if not (model.imputed_values and len(id_keys)):
        return 0
    # A key is a hash, so the lowest keys are a uniform sample.
    sample_keys = np.sort(id_keys)[:SAMPLE_SIZE]
    previous_records = fetch_latest_records(context.previous_relations, sample_keys, ())
    new_keys = sample_keys[is_absent(previous_records)]
    donor_keys = context.previous_relations.fetch_array(
        f"SELECT DISTINCT id_key FROM records ORDER BY id_key LIMIT {SAMPLE_SIZE}"
    )
    donors = fetch_latest_records(relations, donor_keys, (FEATURE, STATUS))
    donors = donors.filter(has_status(donors, RecordStatus.VALID))
    if not (len(new_keys) and len(donors)):
        return 0
    features = extract_features(fetch_latest_records(relations, new_keys, [FEATURE]), model)
    donor_features = extract_features(donors.take(np.arange(len(new_keys)) % len(donors)), model)
    for name, is_unknown in model.find_unknown_values(features).items():
        features[name] = np.where(is_unknown, donor_features[name], features[name])
    scores = model.score_rows(features)
    imputed_scores = pa.table({SALARY: scores.salary, FALLBACK: scores.distribution_indices})
    is_qualified = evaluate_salary_conditions(imputed_scores, scores.salary > cutoff, rule, model)
    return round(np.count_nonzero(~is_qualified) * len(id_keys) / len(sample_keys))
