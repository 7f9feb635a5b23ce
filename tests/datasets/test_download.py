import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from harness import find_free_port

from topeka.datasets import download
from topeka.datasets.download import fetch_files, get_cache_directory
from topeka.datasets.public_files import AREA_INCOMES, ONET_ALTERNATE_TITLES, get_person_file
from topeka.datasets.state_selection import select_states
from topeka.errors import SourceError

KANSAS = get_person_file(2024, "KS")


@pytest.fixture
def mirror_server(mirror, monkeypatch):
    """The state of a loopback HTTP server that serves the mirror, and is set as TOPEKA_MIRROR.

    `requests` lists the requested paths. Each item added to `failures` replaces one response: it is
    an HTTP status, or a pair of a body and its declared length.
    """
    state = SimpleNamespace(requests=[], failures=[])

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            failure = state.failures.pop(0) if state.failures else None
            if failure is None:
                super().do_GET()
            elif isinstance(failure, int):
                self.send_error(failure)
            else:
                body, declared_length = failure
                self.send_response(200)
                self.send_header("Content-Length", str(declared_length or len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(download, "RETRY_DELAY_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=mirror)) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv(
            "TOPEKA_MIRROR", f"http://user:secret@127.0.0.1:{http_server.server_port}/"
        )
        yield state
        http_server.shutdown()


def list_cached_names():
    paths = get_cache_directory().rglob("*")
    return sorted(path.name for path in paths if path.is_file() and path.suffix != ".lock")


@pytest.mark.parametrize("file", [KANSAS, ONET_ALTERNATE_TITLES])
def test_concurrent_fetches_download_file_once(mirror_server, mirror, file):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(fetch_files, [[file]] * 4))
    expected = (mirror / file.location).read_bytes()
    assert {cached_file.sha256 for (cached_file,) in results} == {
        hashlib.sha256(expected).hexdigest()
    }
    assert results[0][0].path.read_bytes() == expected
    assert mirror_server.requests == [f"/{file.location.replace(' ', '%20')}"]


def test_transient_failures_are_retried(mirror_server):
    mirror_server.failures += [503, (b"PK", 1000), 429]
    fetch_files([KANSAS])
    assert len(mirror_server.requests) == 4
    assert list_cached_names() == ["csv_pks.zip", "csv_pks.zip.sha256"]


@pytest.mark.parametrize(
    ("file", "failures", "cause", "request_count"),
    [
        (KANSAS, [404], "HTTP status 404", 1),
        (KANSAS, [500] * 4, "HTTP status 500", 4),
        (KANSAS, [(b"<html>Request Rejected</html>", None)], "another file", 1),
        (AREA_INCOMES, [(b"<html>Log in to the Wi-Fi</html>", None)], "another file", 1),
    ],
)
def test_failed_download_caches_nothing(mirror_server, file, failures, cause, request_count):
    mirror_server.failures += failures
    with pytest.raises(SourceError, match=cause) as raised:
        fetch_files([file])
    assert "secret" not in str(raised.value)
    assert (len(mirror_server.requests), list_cached_names()) == (request_count, [])


def test_corrupt_archive_is_rejected(mirror_server, mirror):
    content = bytearray((mirror / KANSAS.location).read_bytes())
    content[len(content) // 2] ^= 1
    mirror_server.failures.append((bytes(content), None))
    with pytest.raises(SourceError, match="damaged"):
        fetch_files([KANSAS])


def test_corrupt_cache_file_is_downloaded_again(mirror_server):
    (cached_file,) = fetch_files([AREA_INCOMES])
    cached_file.path.write_bytes(cached_file.path.read_bytes()[:200])
    assert fetch_files([AREA_INCOMES]) == [cached_file] and len(mirror_server.requests) == 2


def test_connection_error_lists_missing_urls(mirror_server, monkeypatch):
    fetch_files([ONET_ALTERNATE_TITLES])
    monkeypatch.setenv("TOPEKA_MIRROR", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(SourceError, match="set TOPEKA_MIRROR") as raised:
        fetch_files([KANSAS, ONET_ALTERNATE_TITLES, AREA_INCOMES])
    assert str(raised.value).split()[-2:] == [
        "https://www2.census.gov/programs-surveys/acs/data/pums/2024/1-Year/csv_pks.zip",
        "https://www2.census.gov/programs-surveys/acs/summary_file/2024/table-based-SF/data/"
        "5YRData/acsdt5y2024-b19013.dat",
    ]


def test_state_missing_from_http_mirror_is_skipped(mirror_server):
    selection = select_states({"TX": 60, "KS": 40}, 2024, {"area"})
    assert selection.states[0] == "KS" and selection.skipped[0] == "TX"
    assert not mirror_server.requests  # only HEAD requests were sent
