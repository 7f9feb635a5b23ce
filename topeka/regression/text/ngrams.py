"""Builds the sparse TF-IDF design matrix of a text column, as a product of two factors.

The first factor has each row's tokens, and the second has each token's n-grams, as
`text_features.py` extracts them. Their product would take several times the memory, and several
times the work in each descent step.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from topeka.regression.columns import NOT_IN_MAP, Index, Matrix, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.text.text_features import SUBWORD_PREFIX, extract_ngrams, extract_tokens
from topeka.regression.training_data.rows import FOLD_COUNT, TrainingRows

MAX_NGRAMS = 50_000  # the most frequent are kept, which bounds the model size
SUBWORD_WEIGHT = 0.5  # of its IDF. A word has about a dozen subwords, which would outweigh it.
TEXT_CHUNK_SIZE = 10_000


@dataclass(frozen=True, eq=False)
class NgramDesign:
    """The TF-IDF matrix of a text column, factored as `tokens @ expansion`."""

    ngrams: list[str]
    idf: Vector
    person_counts: Matrix  # n-grams × folds
    tokens: Any  # rows × tokens, scaled so that each row's TF-IDF has a length of 1
    expansion: Any  # tokens × n-grams, holding the IDF

    def compute_scores(self, theta: Vector) -> Vector:
        """Return each row's TF-IDF vector times the n-gram weights `theta`."""
        return np.asarray(self.tokens @ (self.expansion @ theta))


def build_ngram_design(rows: TrainingRows, name: str) -> NgramDesign:
    """Return the TF-IDF design of the text feature `name`, over the most frequent n-grams that at
    least five persons have.
    """
    raw_values = rows.texts[name].remove_unused_categories()
    texts = ["" if text == NOT_IN_MAP else text for text in raw_values.categories] + [""]
    codes = raw_values.codes.astype(np.intp) % len(texts)
    token_matrix, tokens = _build_incidence_matrix(texts, extract_tokens)
    ngram_matrix, ngrams = _build_incidence_matrix(tokens, extract_ngrams)
    person_counts = _count_persons_by_ngram(token_matrix, ngram_matrix, codes, rows)
    total_counts = person_counts.sum(axis=1)
    ngram_count = min(MAX_NGRAMS, (total_counts >= MIN_GROUP_SIZE).sum())
    selected_indices = np.sort(np.argsort(-total_counts, kind="stable")[:ngram_count])
    ngrams = [ngrams[index] for index in selected_indices]
    type_weights = np.array(
        [SUBWORD_WEIGHT if ngram[0] == SUBWORD_PREFIX else 1 for ngram in ngrams]
    )
    idf = np.round(
        type_weights * (1 + np.log(rows.person_counts.sum() / total_counts[selected_indices])), 2
    )
    expansion = ngram_matrix[:, selected_indices] @ sparse.diags_array(idf)
    squares = expansion.power(2).sum(axis=1)
    length = np.sqrt(token_matrix @ squares)
    used_tokens = np.flatnonzero(squares)
    normalised_tokens = (
        sparse.diags_array(1 / np.where(length > 0, length, 1)) @ token_matrix[:, used_tokens]
    )
    return NgramDesign(
        ngrams,
        idf,
        person_counts[selected_indices],
        normalised_tokens[codes],
        expansion[used_tokens],
    )


def _build_incidence_matrix(
    items: list[str], extract_parts: Callable[[str], Iterable[str]]
) -> tuple[Any, list[str]]:
    """Split each of `items` with `extract_parts`, and count how often each part occurs in it.

    Returns a sparse items × parts matrix of the counts, and the parts in column order.
    """
    column_by_part = defaultdict[str, int](count().__next__)
    columns = array("i")
    ends = [0]
    for item in items:
        columns.extend(map(column_by_part.__getitem__, extract_parts(item)))
        ends.append(len(columns))
    table = sparse.csr_array(
        (np.ones(len(columns)), columns, ends), (len(items), len(column_by_part))
    )
    return table, list(column_by_part)


def _count_persons_by_ngram(
    token_matrix: Any, ngram_matrix: Any, codes: Index, rows: TrainingRows
) -> Matrix:
    """Return an n-grams × folds matrix of the number of persons whose text contains each n-gram."""
    text_counts = np.zeros((token_matrix.shape[0], FOLD_COUNT))
    for fold, span in enumerate(rows.get_fold_slices()):
        text_counts[:, fold] = np.bincount(codes[span], rows.person_counts[span], len(text_counts))
    spans = (
        slice(start, start + TEXT_CHUNK_SIZE)
        for start in range(0, len(text_counts), TEXT_CHUNK_SIZE)
    )
    return np.asarray(
        sum((token_matrix[span] @ ngram_matrix).sign().T @ text_counts[span] for span in spans)
    )
