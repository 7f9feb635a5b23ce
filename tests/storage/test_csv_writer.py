from io import BytesIO

import pyarrow as pa

from topeka.storage.csv_writer import write_csv


def test_empty_first_chunk_adds_no_bytes_to_the_csv():
    rows = pa.table({"id": ["a"]})
    write_csv(pa.concat_tables([rows[:0], rows]), sink := BytesIO())
    assert sink.getvalue() == b"id\na\n"
