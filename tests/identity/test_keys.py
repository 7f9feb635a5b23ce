import numpy as np
import pyarrow as pa
from harness import hash_sha256
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.erasure.tombstones import create_tombstones, weaken_keys
from topeka.identity.contacts import compute_email_keys, compute_phone_keys
from topeka.identity.identifiers import compute_loose_keys
from topeka.identity.keys import hash_strings, mix_bits

MODULUS = 2**64


def compute_reference_key(text):
    data = text.encode()
    key = len(data) * 0x9E3779B97F4A7C15 % MODULUS
    for start in range(0, len(data), 8):
        key ^= int.from_bytes(data[start : start + 8], "little")
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % MODULUS
        key = (key ^ key >> 27) * 0x94D049BB133111EB % MODULUS
        key ^= key >> 31
    return key


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text(max_size=40)), st.integers(0, 3))
def test_keys_match_the_reference_hash_at_any_array_offset(texts, offset):
    keys = hash_strings(pa.array(texts, pa.string())[offset:])
    assert keys.tolist() == [compute_reference_key(text or "") for text in texts[offset:]]


def test_similar_ids_have_distinct_and_uniform_keys():
    keys = hash_strings([f"customer-{number:09d}" for number in range(1_000_000)])
    assert len(np.unique(keys)) == len(keys)
    assert np.ptp(np.bincount((keys >> np.uint64(60)).astype(int))) < 1500  # six sigma


def test_stored_key_and_tombstone_hashes_are_stable():
    keys = hash_strings(["Customer-007"])
    assert (keys[0], mix_bits(keys)[0]) == (2329533310825732096, 1490445628777205723)
    assert compute_loose_keys(["Customer-007"])[0] == 12417024092631043739
    emails = compute_email_keys(["A.nn+x@gmail.com", "none@example.com"])[1]
    assert emails.tolist() == [3512951768162129492, 565915014158876672, 9942967172105367223]
    assert compute_phone_keys(["785-555-0123"], "US")[1][0] == int(
        hash_sha256("+17855550123")[:16], 16
    )
    digest = "bb860abe3144047ad11fbaac91b2b12e4086e97e63852585fa0526d1708a0cb7"
    assert create_tombstones("salt", keys) == {(digest, "salt", 11074)}
    assert weaken_keys(keys)[0] == 9716156622506682032
