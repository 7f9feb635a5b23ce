import os
import socket
import traceback
from uuid import uuid4

import pytest
import sqlalchemy as sa
from sources.read_result import read_source

from topeka.errors import SourceError, TransientError
from topeka.sources.formats.sql import reader

URL_SETTINGS = {"url_env": "PEOPLE_URL"}


@pytest.fixture(params=["sqlite", "postgresql"])
def table_name(request, tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/people.db"
    if request.param == "postgresql":
        url = os.environ.get("TOPEKA_TEST_POSTGRES") or pytest.skip("TOPEKA_TEST_POSTGRES is unset")
    monkeypatch.setenv("PEOPLE_URL", url)
    sql_table = sa.Table(
        f"People {uuid4().hex}",
        sa.MetaData(),
        sa.Column("ID", sa.BigInteger, primary_key=True),
        sa.Column("salary", sa.Numeric(10, 3)),
        sa.Column("job", sa.Text),
    )
    rows = [{"ID": n, "salary": n + 0.125 if n else None, "job": "50%"} for n in range(250)]
    engine = sa.create_engine(url)
    with engine.begin() as connection:
        sql_table.create(connection)
        connection.execute(sql_table.insert(), rows[::-1])
    yield sql_table.name
    sql_table.drop(engine)
    engine.dispose()


def test_table_is_streamed_in_primary_key_order(table_name, small_splits):
    result = read_source(table=table_name, **URL_SETTINGS)
    assert result.rows == [(str(n), n + 0.125 if n else None, "50%") for n in range(250)]
    assert (result.split_count, result.row_numbers) == (3, list(range(1, 251)))


def test_query_is_sent_verbatim(table_name):
    query = f"""select "ID", salary, ':x' as job from "{table_name}"
        where job like '5%' and "ID" = 1;"""
    assert read_source(query=query, **URL_SETTINGS).rows == [("1", 1.125, ":x")]


def test_invalid_table_or_query_raises_source_error_without_query_text(table_name):
    with pytest.raises(SourceError, match="does not exist"):
        read_source(table="nobody", **URL_SETTINGS)
    with pytest.raises(SourceError, match="query setting") as raised:
        read_source(query="select 'private' from nobody", **URL_SETTINGS)
    assert "private" not in str(raised.value)


def test_sqlite_path_is_project_relative_and_never_created(tmp_path, monkeypatch):
    monkeypatch.setenv("PEOPLE_URL", "sqlite:///people.db")
    query = "select 1 as id, 2 as salary, 'a' as job"
    with pytest.raises(SourceError, match="no file"):
        read_source(query=query, root=tmp_path, **URL_SETTINGS)
    (tmp_path / "people.db").touch(exist_ok=False)
    assert read_source(query=query, root=tmp_path, **URL_SETTINGS).rows == [("1", 2, "a")]


def test_missing_dialect_is_reported(monkeypatch):
    monkeypatch.setenv("PEOPLE_URL", "nosuchdb://me:hunter2@localhost/people")
    with pytest.raises(SourceError, match="dialect 'nosuchdb'"):
        read_source(table="people", **URL_SETTINGS)


@pytest.fixture
def closed_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def test_unreachable_database_raises_transient_error(closed_port, monkeypatch):
    monkeypatch.setenv("PEOPLE_URL", f"postgresql://me:hunter2@127.0.0.1:{closed_port}/people")
    with pytest.raises(TransientError) as raised:
        read_source(table="people", **URL_SETTINGS)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


POSTGRES_VALUES = {
    "int8": [9007199254740993, -1],
    "float4": [1.1, 2],
    "float8": [0.1234567891234, "NaN"],
    "numeric": ["12345678901234567890.00", "1.234", "NaN"],
    "numeric(9,2)": ["7.00"],
    "money": ["1234.5"],
    "bool": ["true"],
    "char(3)": ["x"],
    "varchar(9)": ["Zoë"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "date": ["2001-02-03"],
    "timestamp": ["2001-02-03", "2001-02-03 04:05:06", "2001-02-03 04:05:06.5"],
    "timestamptz": ["2001-02-03 00:00:00", "2001-02-03 04:05:06+02"],
}


def read_with_both_drivers(monkeypatch, query):
    """Return the results of reading `query` through ADBC only, and through SQLAlchemy only."""
    results = []
    for disabled_reader in ("_read_with_sqlalchemy", "_try_read_with_adbc"):
        with monkeypatch.context() as patch:
            patch.setattr(reader, disabled_reader, lambda *_: None)
            results.append(read_source(query=query, **URL_SETTINGS))
    return results


@pytest.mark.parametrize("table_name", ["postgresql"], indirect=True)
@pytest.mark.parametrize("type_name", POSTGRES_VALUES)
def test_adbc_matches_psycopg_for_postgresql_type(table_name, type_name, monkeypatch):
    rows = ", ".join(f"('{value}'::{type_name})" for value in POSTGRES_VALUES[type_name])
    query = f"select x as id, x as salary, x as job from (values {rows}, (null)) as cells(x)"
    adbc_result, sqlalchemy_result = read_with_both_drivers(monkeypatch, query)
    assert (
        adbc_result == sqlalchemy_result
        and len(adbc_result.rows) == len(POSTGRES_VALUES[type_name]) + 1
    )


@pytest.mark.parametrize("table_name", ["sqlite"], indirect=True)
def test_mixed_type_sqlite_column_keeps_precision(table_name, small_splits, monkeypatch):
    last_rows = "(9007199254740993, 0.1234567891234), ('x', 'n/a'), (2.0, '$52,000.50')"
    rows = ", ".join(["(1, null)"] * 150 + [last_rows])
    query = f"select column1 as id, column2 as salary, 'a' as job from (values {rows})"
    adbc_result, sqlalchemy_result = read_with_both_drivers(monkeypatch, query)
    expected = [("9007199254740993", 0.1234567891234, "a"), ("x", None, "a"), ("2", 52000.5, "a")]
    assert adbc_result.rows == sqlalchemy_result.rows and adbc_result.rows[150:] == expected


def test_query_order_is_preserved(table_name, monkeypatch):
    query = f'with t as (select * from "{table_name}") select * from t order by "ID" desc -- newest'
    for result in read_with_both_drivers(monkeypatch, query):
        assert [row[0] for row in result.rows] == list(map(str, range(249, -1, -1)))


def test_duplicate_column_is_rejected_and_percent_in_table_name_is_allowed(table_name):
    with pytest.raises(SourceError, match="two columns named"):
        read_source(query="select 1 as id, 2 as salary, 'a' as job, 3 as id", **URL_SETTINGS)
    with (engine := sa.create_engine(os.environ["PEOPLE_URL"])).begin() as connection:
        connection.execute(
            sa.text(f'create table "5% {table_name}" as select * from "{table_name}"')
        )
    engine.dispose()
    assert len(read_source(table=f"5% {table_name}", **URL_SETTINGS).rows) == 250


@pytest.mark.parametrize("table_name", ["postgresql"], indirect=True)
@pytest.mark.parametrize(
    ("failure", "error"),
    [
        ("('private' || n)::int", SourceError),
        ("pg_terminate_backend(pg_backend_pid())::int", TransientError),
    ],
)
def test_mid_stream_query_failure_raises_error(table_name, failure, error):
    salary = f"case when n < 900000 then n else {failure} end"
    query = f"select n as id, {salary} as salary, 'a' as job from generate_series(1, 990000) as n"
    with pytest.raises(error) as raised:
        read_source(query=query, **URL_SETTINGS)
    assert "private" not in "".join(traceback.format_exception_only(raised.value))


@pytest.mark.parametrize("table_name", ["postgresql"], indirect=True)
def test_postgresql_query_is_read_only(table_name):
    with pytest.raises(SourceError, match="cannot be read"):
        read_source(
            query=f"""select nextval('"{table_name}_ID_seq"') as id, 1 as salary, 'a' as job""",
            **URL_SETTINGS,
        )


@pytest.mark.parametrize("table_name", ["postgresql"], indirect=True)
def test_array_and_infinite_date_are_read_as_text(table_name):
    query = "select 1 as id, 2 as salary, {} as job"
    assert read_source(query=query.format("'{a,b}'::varchar(9)[]"), **URL_SETTINGS).get_column(
        2
    ) == ["['a', 'b']"]
    assert read_source(query=query.format("'infinity'::date"), **URL_SETTINGS).get_column(2) == [
        "infinity"
    ]


@pytest.mark.parametrize("table_name", ["sqlite"], indirect=True)
@pytest.mark.parametrize("declared_type", ["text", "varchar(9)", "integer", "real", "numeric", ""])
def test_adbc_reads_any_declared_sqlite_type(table_name, declared_type, small_splits, monkeypatch):
    values = [
        "9007199254740993",
        "0.1234567891234",
        "2.0",
        "'007'",
        "'n/a'",
        "''",
        "x'3132'",
        "null",
    ]
    rows = ", ".join(f"({value})" for value in [*values, *["1"] * 150, *values])
    with (engine := sa.create_engine(os.environ["PEOPLE_URL"])).begin() as connection:
        for statement in (f"create table t (x {declared_type})", f"insert into t values {rows}"):
            connection.exec_driver_sql(statement)
    engine.dispose()
    adbc_result, sqlalchemy_result = read_with_both_drivers(
        monkeypatch, "select x as id, x as salary, x as job from t"
    )
    assert (
        adbc_result.rows == sqlalchemy_result.rows and adbc_result.rows[:8] == adbc_result.rows[-8:]
    )
    assert adbc_result.get_column(1)[:4] == [2.0**53, 0.1234567891234, 2, 7]
