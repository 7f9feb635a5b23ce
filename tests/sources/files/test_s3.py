"""Tests of S3 sources, against a local Moto server."""

import os
from pathlib import Path
from urllib.parse import unquote

import boto3
import pyarrow as pa
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, ThreadedMotoServer
from pyarrow import parquet
from sources.read_result import read_source

from topeka.config.source import Source
from topeka.errors import SourceError, TransientError
from topeka.sources.reading import find_inputs


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    resource = boto3.Session().resource("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    yield resource.create_bucket(Bucket="people")
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_objects_in_s3_are_read_like_files(bucket, tmp_path):
    buffer = pa.BufferOutputStream()
    parquet.write_table(pa.table({"id": [10], "salary": [6.0], "job": ["b"]}), buffer)
    bucket.put_object(Key="in/day9.csv", Body=b"id,salary,job\n9,5,a")
    bucket.put_object(Key="in/.upload.csv", Body=b"id")
    assert read_source("s3://people/in/*").rows == [("9", 5, "a")]
    bucket.put_object(Key="in/day10.parquet", Body=buffer.getvalue().to_pybytes())
    assert read_source("s3://people/in/*").rows == [("9", 5, "a"), ("10", 6, "b")]
    assert read_source("s3://people/in").rows == read_source("s3://people/in/*").rows

    (file,) = find_inputs(Source(source="s3://people/in/day9.csv"), tmp_path)
    fingerprint, digest = file.get_fingerprint(), file.compute_digest()
    bucket.put_object(Key="in/day9.csv", Body=b"id,salary,job\n9,7,a")
    assert file.get_fingerprint() != fingerprint
    assert file.compute_digest() != digest

    bucket.put_object(Key="broken.parquet", Body=b"id,salary,job\n")
    for key, message in [("broken.parquet", "damaged"), ("no.csv", "no object")]:
        with pytest.raises(SourceError, match=message):
            read_source(f"s3://people/{key}")


@pytest.mark.parametrize(("status", "error"), [(403, SourceError), (503, TransientError)])
@pytest.mark.parametrize("pattern", ["out/*/*.csv", "out/**/*.csv"])
def test_unlistable_s3_directory_raises_error(bucket, monkeypatch, pattern, status, error):
    for key in ("out/", "out/a/", "out/a/1.csv", "out/b/2.csv", "out/.hidden/3.csv"):
        bucket.put_object(Key=key, Body=b"")
    source = Source(source=f"s3://people/{pattern}")
    names = [file.name for file in find_inputs(source, Path())]
    assert names == ["s3://people/out/a/1.csv", "s3://people/out/b/2.csv"]

    original_handler = DomainDispatcherApplication.__call__

    def reject_directory_listing(application, request, respond):
        if "prefix=out/b/" not in unquote(request["QUERY_STRING"]):
            return original_handler(application, request, respond)
        respond(f"{status} Refused", [("Content-Type", "application/xml")])
        code = b"AccessDenied" if status == 403 else b"ServiceUnavailable"
        return [b"<Error><Code>%s</Code><Message>No</Message></Error>" % code]

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", reject_directory_listing)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(error, match="out/b"):
        find_inputs(source, Path())
