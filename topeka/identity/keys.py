"""64-bit hashes of ids, so that millions of them can be compared in little memory.

Control groups and tie-breaking depend on these keys, so the hash function must never change.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from topeka.schemas.score_file import KEY

Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

EMPTY_ID_KEY = 0
NO_KEYS: Keys = np.empty(0, np.uint64)
_PREFIX_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def mix_bits(values: Keys) -> Keys:
    """Apply the SplitMix64 finalizer: a bijection whose output bits each depend on every bit."""
    mixed = values ^ (values >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def to_string_array(texts: Any) -> pa.LargeStringArray:
    """Convert a list, a pandas column or an Arrow column to a single Arrow string array."""
    array = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts)
    array = array.cast(pa.large_string())
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def hash_strings(texts: Any) -> Keys:
    """Return the 64-bit key of each string. A null or empty string has the key 0.

    The hash covers the string's length, and then its UTF-8 bytes eight at a time.
    """
    array = to_string_array(texts)
    if array.null_count:
        array = array.fill_null("")
    _, offsets, data = array.buffers()
    if not len(array) or not data:
        return np.zeros(len(array), np.uint64)
    byte_offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    padded = np.concatenate(
        [np.frombuffer(data, np.uint8)[byte_offsets[0] : byte_offsets[-1]], np.zeros(8, np.uint8)]
    )
    words: Keys = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))  # one per offset
    starts = byte_offsets[:-1] - byte_offsets[0]
    remaining_lengths = np.diff(byte_offsets)
    keys = remaining_lengths.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    rows: slice | Indices = slice(None)
    while len(remaining_lengths):
        keys[rows] = mix_bits(
            keys[rows] ^ (words[starts] & _PREFIX_MASKS[np.minimum(remaining_lengths, 8)])
        )
        starts, remaining_lengths = starts + 8, remaining_lengths - 8
        if remaining_lengths.min() <= 0:
            unfinished_rows = np.flatnonzero(remaining_lengths > 0)
            rows = unfinished_rows if isinstance(rows, slice) else rows[unfinished_rows]
            starts, remaining_lengths = starts[unfinished_rows], remaining_lengths[unfinished_rows]
    return keys


def get_id_keys(records: pa.Table) -> Keys:
    """Return the id key column of `records` as a NumPy array."""
    keys: Keys = records[KEY].to_numpy()
    return keys


def concatenate_keys(arrays: Iterable[Keys]) -> Keys:
    """Concatenate arrays of keys. An empty iterable gives an empty array."""
    return np.concatenate([NO_KEYS, *arrays])


def is_in(keys: Keys, others: Keys) -> Mask:
    """Return a mask of the `keys` that occur in `others`, faster than `np.isin` on hashes."""
    return np.asarray(pc.is_in(pa.array(keys), pa.array(others)), bool)


def subtract_keys(keys: Keys, *others: Keys) -> Keys:
    """Return the `keys` that occur in none of `others`, in their order."""
    return keys[~is_in(keys, concatenate_keys(others))]
