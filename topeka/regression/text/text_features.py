"""Scores a text with a linear model on the TF-IDF of its words, subwords and word pairs.

A text is split into tokens, and a token into n-grams. Each word's contribution is computed once and
cached. This module is embedded in the logged MLflow model, and imports nothing from Topeka.
"""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

MAX_TEXT_LENGTH = 300  # characters; the rest is not read
SUBWORD_LENGTHS = (3, 4)  # characters
WORD_PREFIX = "="
PAIR_PREFIX = "+"
FULL_TEXT_PREFIX = "*"
SUBWORD_PREFIX = "~"

_WORD_PATTERN = re.compile(r"[^\W_]+[+#]*")
_MARK_PATTERN = re.compile("[\u0300-\u036f']|(?<=\\b\\w)\\.(?=\\w\\b)")  # as in é, nurse's and V.P.
# Job titles in a CRM use these words, where a survey's list of occupations uses their expansions.
_WORD_EXPANSIONS = {
    "ceo": "chief executive officer",
    "cfo": "chief financial officer",
    "coo": "chief operating officer",
    "cto": "chief technology officer",
    "vp": "vice president chief executive",
    "svp": "senior vice president chief executive",
    "president": "president chief executive",
    "director": "director manager",
    "mgr": "manager",
    "sr": "senior",
    "jr": "junior",
    "asst": "assistant",
    "exec": "executive",
    "rep": "representative",
    "hr": "human resources",
    "rn": "registered nurse",
    "cpa": "certified public accountant",
    "attorney": "attorney lawyer",
    "doctor": "doctor physician",
    "professor": "professor postsecondary teacher",
    "realtor": "real estate agent",
}


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without accents and with abbreviations expanded."""
    normalised_text = text[:MAX_TEXT_LENGTH].casefold()
    if not normalised_text.isascii():
        normalised_text = unicodedata.normalize("NFKD", normalised_text).replace("’", "'")
    words = normalised_text.split()
    if not "".join(words).isalnum():  # the regular expressions are much slower
        words = _WORD_PATTERN.findall(_MARK_PATTERN.sub("", normalised_text))
    if _WORD_EXPANSIONS.keys().isdisjoint(words):
        return words
    return " ".join(_WORD_EXPANSIONS.get(word, word) for word in words).split()


def extract_phrases(words: list[str]) -> list[str]:
    """Return a token for each pair of adjacent `words`, and one for the full text."""
    return [
        *[f"{PAIR_PREFIX}{a} {b}" for a, b in pairwise(words)],
        FULL_TEXT_PREFIX + " ".join(words),
    ]


def extract_tokens(text: str) -> list[str]:
    """Return the word tokens and the phrase tokens of `text`."""
    words = split_words(text)
    return [WORD_PREFIX + word for word in words] + extract_phrases(words)


def extract_ngrams(token: str) -> list[str]:
    """Return `token` and, if it is a word, its character n-grams (subwords).

    Subwords let related words, such as `engineer` and `engineers`, share weights.
    """
    if token[0] != WORD_PREFIX:
        return [token]
    padded_word = f" {token[1:]} "
    subwords = (
        padded_word[start : start + size]
        for size in SUBWORD_LENGTHS
        for start in range(len(padded_word) - size + 1)
    )
    return [token, *(SUBWORD_PREFIX + subword for subword in dict.fromkeys(subwords))]


@dataclass(frozen=True, eq=False)
class TextModel:
    """A linear model on the TF-IDF of a text's n-grams."""

    ngrams: list[str]
    idf: NDArray[np.float64]
    weights: NDArray[np.float64]
    bias: float  # so that the scores average zero over the training rows

    @cached_property
    def _ngram_terms(self) -> dict[str, tuple[float, float]]:
        """Each n-gram's IDF times its weight, and its squared IDF."""
        pairs = zip((self.idf * self.weights).tolist(), (self.idf**2).tolist(), strict=True)
        return dict(zip(self.ngrams, pairs, strict=True))

    @cached_property
    def _sum_word_terms(self) -> Callable[[str], tuple[float, float, bool]]:
        """A cached function that returns three values for a word and its subwords (character
        n-grams).

        They are the sum of IDF times weight, the sum of squared IDFs, and whether at least half of
        those n-grams were seen in training.
        """

        @lru_cache(maxsize=1 << 16)
        def sum_terms(word: str) -> tuple[float, float, bool]:
            ngrams = extract_ngrams(WORD_PREFIX + word)
            terms = [self._ngram_terms[ngram] for ngram in ngrams if ngram in self._ngram_terms]
            return (
                sum(term[0] for term in terms),
                sum(term[1] for term in terms),
                2 * len(terms) >= len(ngrams),
            )

        return sum_terms

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def score_text(self, text: str) -> tuple[float, bool]:
        """Return the score of `text`, and whether any of its words resembles one from training."""
        total, length, has_known_word = self._sum_text_terms(split_words(text))
        return total / length + self.bias, has_known_word

    def _sum_text_terms(self, words: list[str]) -> tuple[float, float, bool]:
        """Return three values for the text that consists of `words`.

        They are the sum of IDF times weight over its n-grams, the norm of its TF-IDF vector (1 if
        that is zero), and whether any word resembles one from training.
        """
        total, squares, has_known_word = 0.0, 0.0, False
        for value, square, is_known in map(self._sum_word_terms, words):
            total = total + value
            squares = squares + square
            has_known_word = has_known_word or is_known
        for value, square in filter(None, map(self._ngram_terms.get, extract_phrases(words))):
            total, squares = total + value, squares + square
        return total, math.sqrt(squares) or 1, has_known_word

    def compute_word_contributions(self, text: str) -> dict[str, float]:
        """Return each word's contribution to the score of `text`.

        The contribution of a word pair or of the full text is divided equally among its words.
        """
        words = split_words(text)
        values = [(WORD_PREFIX + word, self._sum_word_terms(word)[0]) for word in words]
        values += [
            (phrase, self._ngram_terms.get(phrase, (0.0,))[0]) for phrase in extract_phrases(words)
        ]
        contributions = dict.fromkeys(words, 0.0)
        length = self._sum_text_terms(words)[1]
        for token, value in values:
            for word in (token_words := token[1:].split()):
                contributions[word] += value / length / len(token_words)
        return contributions
