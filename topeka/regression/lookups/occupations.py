"""Maps a free-text job title to an income index, through the most similar reference titles.

A *role* is a title without its seniority words, and a *level* is the square root of an income
index. A role's level is a weighted mean of two estimates: the mean of its nearest reference titles,
and a ridge regression on its terms.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from topeka.regression.columns import Index, Vector, factorize_column
from topeka.regression.lookups.job_titles import ParsedTitle, parse_title
from topeka.regression.lookups.matches import NON_ANSWERS, Matches
from topeka.regression.lookups.title_index import Role, TitleIndex

MIN_SIMILARITY = 0.45  # the cosine below which a title needs a role noun to match
SIMILARITY_POWER = 8  # of the cosine, in a neighbour's weight
REGRESSION_SHARE = 0.6  # of a level; the rest comes from the neighbours
TITLES_PER_SEARCH = 256  # which bounds the memory of the similarities
MAX_CACHED_TITLES = 200_000

_MATCH_LOCK = threading.Lock()  # so that threads build one index, and share what they match

TitleMatch = tuple[float, str | None]  # an income index and an occupation's name


@dataclass(frozen=True, eq=False)
class OccupationLookup:
    """Maps job titles to income indices and occupations, by similarity to reference titles.

    Each reference title has a level (the square root of its income index), a weight, and its most
    likely occupation.
    """

    titles: list[str]  # parsed roles, with a space between words
    levels: Vector
    weights: Vector
    occupations: Vector  # indices in `occupation_names`
    occupation_names: list[str]
    term_effects: dict[str, float]  # the ridge regression
    intercept: float
    status_indices: dict[str, float]

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _title_index(self) -> TitleIndex:
        return TitleIndex([title.split() for title in self.titles])

    @cached_property
    def _term_effect_vector(self) -> Vector:
        return np.array([self.term_effects.get(term, 0.0) for term in self._title_index.terms])

    @cached_property
    def _matches_by_title(self) -> dict[str, TitleMatch]:
        return {}

    def match_rows(self, columns: Mapping[str, pd.Series[Any]]) -> Matches:
        """Return the income index and the occupation of each value in the column "title".

        Each title's result is independent of the other rows.
        """
        codes, titles = factorize_column(columns["title"])
        with _MATCH_LOCK:
            if len(self._matches_by_title) > MAX_CACHED_TITLES:
                self._matches_by_title.clear()
            new_titles = [title for title in titles if title not in self._matches_by_title]
            for batch in batched(new_titles, TITLES_PER_SEARCH, strict=False):
                self._matches_by_title.update(zip(batch, self._match_titles(batch), strict=True))
            indices, names = zip(*map(self._matches_by_title.__getitem__, titles), strict=True)
        labels = pd.Categorical(pd.array(names, dtype="str"))
        is_answer = np.array([title.strip().casefold() not in NON_ANSWERS for title in titles])
        return Matches(np.array(indices)[codes], labels[codes], (labels.isna() & is_answer)[codes])

    def _match_titles(self, titles: Sequence[str]) -> list[TitleMatch]:
        parsed_titles = list(map(parse_title, titles))
        levels, occupations = self.estimate_levels([title.role for title in parsed_titles])

        def build_match(title: ParsedTitle, level: float, occupation: int) -> TitleMatch:
            if title.status:
                return self.status_indices[title.status], title.status
            if occupation < 0:
                return np.nan, None
            return round(level**2 * title.income_factor, 3), self.occupation_names[occupation]

        return list(
            map(build_match, parsed_titles, levels.tolist(), occupations.tolist(), strict=True)
        )

    def estimate_levels(self, roles: Sequence[Role]) -> tuple[Vector, Index]:
        """Return the square root of each role's income index, and its index in `occupation_names`.

        A role is the words of a parsed job title. The values are NaN and −1 if it matches no
        reference title.
        """
        if not any(roles):
            return np.full(len(roles), np.nan), np.full(len(roles), -1)
        vectors = self._title_index.vectorise_roles(roles)
        rows, neighbours, similarities = self._title_index.find_neighbours(vectors)
        weights = similarities**SIMILARITY_POWER * self.weights[neighbours]
        width = len(self.occupation_names)
        vote_indices = rows * width + self.occupations[neighbours].astype(np.intp)
        votes = np.bincount(vote_indices, weights, len(roles) * width).reshape(len(roles), width)
        is_matched = np.bincount(rows, similarities >= MIN_SIMILARITY, len(roles)) > 0
        is_matched |= list(map(self._title_index.has_role_noun, roles))
        totals = np.where(is_matched, np.bincount(rows, weights, len(roles)), np.nan)
        neighbour_levels = np.bincount(rows, weights * self.levels[neighbours], len(roles)) / totals
        regression_levels = vectors @ self._term_effect_vector + self.intercept
        levels = REGRESSION_SHARE * regression_levels + (1 - REGRESSION_SHARE) * neighbour_levels
        return np.maximum(levels, 0), np.where(is_matched, votes.argmax(axis=1), -1)
