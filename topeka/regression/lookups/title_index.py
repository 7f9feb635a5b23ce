"""A TF-IDF index of job titles, for nearest-neighbour search.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from topeka.regression.columns import Index, Vector

STEM_LENGTH = 5  # characters, which "engineer" shares with "engineering"
TERM_WEIGHTS = {"=": 1.0, "~": 0.7, "+": 0.5}  # of a word, a stem and a pair, by the term's prefix
MIN_CORRECTED_LENGTH = 6  # shorter words are one edit away from too many others
MIN_ROLE_NOUN_COUNT = 100  # indexed titles that end with the word
MIN_RELATIVE_SIMILARITY = 0.6  # of the nearest title's, for another title to be a neighbour

Role = Sequence[str]  # the words of a parsed title


def list_terms(role: Role) -> list[str]:
    """Return the distinct index terms of the words in `role`.

    They are each word with the prefix "=", its first five letters with "~", and each unordered pair
    of adjacent words with "+".
    """
    terms = [f"={word}" for word in role] + [f"~{word[:STEM_LENGTH]}" for word in role]
    return list(dict.fromkeys(terms + [f"+{min(p)} {max(p)}" for p in pairwise(role)]))


class TitleIndex:
    """The TF-IDF vectors of the reference titles, with cosine search and spelling correction."""

    def __init__(self, roles: Sequence[Role]) -> None:
        term_lists = list(map(list_terms, roles))
        self._title_counts = Counter(term for terms in term_lists for term in terms)
        self.terms = {term: column for column, term in enumerate(self._title_counts)}
        self._max_idf = math.log(len(roles) + 1)
        counts = np.array(list(self._title_counts.values()))
        kind_weights = np.array([TERM_WEIGHTS[term[0]] for term in self.terms])
        self._term_weights = kind_weights * np.log((len(roles) + 1) / counts)
        endings = Counter(role[-1] for role in roles)
        self._role_nouns = {word for word, count in endings.items() if count >= MIN_ROLE_NOUN_COUNT}
        self.vectors = self._vectorise_terms(term_lists)
        self._postings = self.vectors.T.tocsr()

    def has_role_noun(self, role: Role) -> bool:
        """Return whether `role` starts or ends with a word that ends many indexed titles, such as
        "manager".
        """
        return bool(role) and not self._role_nouns.isdisjoint((role[0], role[-1]))

    def vectorise_roles(self, roles: Sequence[Role]) -> Any:
        """Return a sparse TF-IDF matrix with a row for each of `roles`, after correcting spelling.

        A row's norm is 1, or less if the role has words that no reference title has.
        """
        return self._vectorise_terms([list_terms([*map(self._correct_word, r)]) for r in roles])

    def find_neighbours(self, vectors: Any) -> tuple[Index, Index, Vector]:
        """Find the reference titles that are most similar to each row of the TF-IDF matrix
        `vectors`.

        A title is included if it has at least 60% of the row's highest similarity. Returns three
        parallel arrays: the row's index, the title's index and their cosine similarity.
        """
        products = vectors @ self._postings
        sizes = np.diff(products.indptr)
        max_similarities = np.maximum.reduceat(products.data, products.indptr[:-1][sizes > 0])
        limits = np.repeat(max_similarities * MIN_RELATIVE_SIMILARITY, sizes[sizes > 0])
        neighbour_entries = np.flatnonzero(products.data >= limits)
        rows = np.searchsorted(products.indptr, neighbour_entries, side="right") - 1
        return rows, products.indices[neighbour_entries], products.data[neighbour_entries]

    def _vectorise_terms(self, term_lists: Sequence[list[str]]) -> Any:
        """Return a sparse TF-IDF row for each term list, normalised by a length that includes its
        unknown words.
        """
        from scipy import sparse  # a scoring run without new titles need not load SciPy

        columns = list[int]()
        offsets = [0]
        unknown_counts = []
        for terms in term_lists:
            columns += [self.terms[term] for term in terms if term in self.terms]
            offsets.append(len(columns))
            unknown_counts.append(sum(term[0] == "=" and term not in self.terms for term in terms))
        values = self._term_weights[columns]
        rows = np.repeat(np.arange(len(term_lists)), np.diff(offsets))
        squares = np.bincount(rows, values**2, len(term_lists))
        lengths = np.sqrt(squares + np.array(unknown_counts) * self._max_idf**2)
        shape = len(term_lists), len(self.terms)
        return sparse.csr_array((values / lengths[rows], columns, offsets), shape)

    def _correct_word(self, word: str) -> str:
        """Return the most frequent indexed word that is about one edit away from `word`, or `word`
        itself if it is indexed, is short or has no such neighbour.
        """
        if f"={word}" in self.terms or len(word) < MIN_CORRECTED_LENGTH:
            return word
        candidates = filter(
            None, map(self._words_by_deletion.get, _iterate_deletion_variants(word))
        )
        return max(candidates, key=lambda other: self._title_counts[f"={other}"], default=word)

    @cached_property
    def _words_by_deletion(self) -> dict[str, str]:
        words = (term[1:] for term, _ in self._title_counts.most_common()[::-1] if term[0] == "=")
        return {
            variant: word
            for word in words
            if len(word) >= MIN_CORRECTED_LENGTH
            for variant in _iterate_deletion_variants(word)
        }


def _iterate_deletion_variants(word: str) -> Iterator[str]:
    """Yield `word`, and then each variant of it with one letter other than the first deleted."""
    yield word
    yield from (word[:index] + word[index + 1 :] for index in range(1, len(word)))
