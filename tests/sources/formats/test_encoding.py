import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sources.read_result import make_columns, read_source

from topeka.config.source import Source
from topeka.errors import SourceError
from topeka.sources.reading import detect_encoding, find_inputs

NAME_COLUMNS = make_columns(name="text")
WESTERN_NAMES = [
    "Café",
    "José García",
    "Zoë Peña",
    "O’Brien",
    "5 €",
    "JOÃO",
    "Straße",
    "„groß“ ü",
    "é",
]
WESTERN_NAMES += ["wait…", "“so”", "• one", "NESCAFÉ®", "JOSÉ’S", "Gruß…"]
NAMES_BY_ENCODING = {
    "cp1251": ["Иван Петров", "Ольга Смирнова", "Дмитрий Козлов"],
    "cp932": ["山田 太郎", "さとう はなこ", "鈴木 一郎"],
    "gb18030": ["王伟", "李娜", "北京市", "工程师"],
    "big5": ["陳志明", "林淑芬", "台北市", "工程師"],
    "cp949": ["김민준", "이서연", "서울", "박지훈"],
}


def format_csv(names):
    return "id,name\n" + "".join(f"{number},{name}\n" for number, name in enumerate(names))


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*WESTERN_NAMES, "Ann Lee"]), min_size=1, max_size=6),
    st.integers(1, 50),
)
def test_windows_1252_is_detected_from_few_accents(tmp_path_factory, names, copy_count):
    assume(not set(names) <= {"NESCAFÉ®", "JOSÉ’S", "Gruß…", "Ann Lee"})  # which is valid UTF-8
    path = tmp_path_factory.getbasetemp() / "western.csv"
    path.write_bytes(format_csv(names * copy_count).encode("cp1252"))
    assert read_source(path, NAME_COLUMNS).get_column(0) == names * copy_count


def test_windows_1252_is_detected_from_single_pound_sign(write_file):
    path = write_file("age,Pay (£)\n" + "58,82800\n" * 120, encoding="cp1252")
    assert read_source(path, make_columns(**{"Pay (£)": "number"})).rows == [(82800,)] * 120


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("names", [["Ann Lee"], ["£"], WESTERN_NAMES, *NAMES_BY_ENCODING.values()])
def test_unicode_is_detected_with_and_without_a_byte_order_mark(write_file, names, encoding, bom):
    assert (
        read_source(
            write_file(bom + format_csv(names), encoding=encoding), NAME_COLUMNS
        ).get_column(0)
        == names
    )


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("row_count", [17_000, 600_000])
def test_encoding_is_detected_from_late_non_ascii_byte(write_file, encoding, row_count):
    names = ["Ann Lee"] * row_count + ["£5"]
    assert (
        read_source(write_file(format_csv(names), encoding=encoding), NAME_COLUMNS).get_column(0)
        == names
    )


@pytest.mark.parametrize("encoding", NAMES_BY_ENCODING)
def test_other_legacy_encodings_are_read_with_the_setting(write_file, encoding):
    path = write_file(format_csv(NAMES_BY_ENCODING[encoding]), encoding=encoding)
    assert (
        read_source(path, NAME_COLUMNS, encoding=encoding).get_column(0)
        == NAMES_BY_ENCODING[encoding]
    )


def test_undetectable_encoding_requires_setting(write_file):
    with pytest.raises(SourceError, match=r"line 2 .* set its encoding"):
        read_source(write_file(format_csv(["Müller"]), encoding="cp850"), NAME_COLUMNS)


def test_invalid_utf8_byte_is_reported_with_line_number(write_file, small_splits):
    lines = ["josé".encode(), *[b"ann@example.com"] * 600, b"ren\xe9e"]
    with pytest.raises(SourceError, match="one known encoding: line 603 "):
        read_source(write_file(b"\n".join([b"name", *lines, b""])), NAME_COLUMNS)


@pytest.mark.parametrize(
    ("name", "encoding", "setting", "expected"),
    [
        ("Ann", "ascii", None, "utf-8"),
        ("José", "utf-8-sig", None, "utf-8"),
        ("José", "utf-16", None, "utf-16"),
        ("José", "cp1252", None, "windows-1252"),
        ("Łukasz", "cp1250", "cp1250", "cp1250"),
    ],
)
def test_detect_encoding_returns_effective_encoding(
    write_file, tmp_path, name, encoding, setting, expected
):
    source = Source(source=str(write_file(format_csv([name]), encoding=encoding)), encoding=setting)
    assert detect_encoding(find_inputs(source, tmp_path)[0], source) == expected


def test_detect_encoding_returns_none_for_parquet(write_file, tmp_path):
    source = Source(source=str(write_file("", "people.parquet")))
    assert detect_encoding(find_inputs(source, tmp_path)[0], source) is None
