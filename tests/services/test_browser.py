"""Both servers in a real browser: their own UIs, and a page on another loopback port."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from uuid import uuid4

import pytest
from harness import build_env_without_prefect
from playwright.sync_api import sync_playwright

BROWSER_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
# A Blob without a type is sent with no Content-Type, and so with no CORS preflight.
WRITE_SCRIPT = """async ([url, name]) => {
    const body = JSON.stringify({name});
    for (const options of [
        {mode: "no-cors", credentials: "include", body: new Blob([body])},
        {credentials: "include", headers: {"Content-Type": "application/json"}, body},
    ]) await fetch(url, {method: "POST", ...options}).catch(() => {});
}"""
WEBSOCKET_SCRIPT = """url => new Promise(resolve => {
    const socket = new WebSocket(url, "prefect");
    socket.onopen = () => resolve("open");
    socket.onerror = () => resolve("rejected");
})"""
FRAME_SCRIPT = "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on the path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_ARGUMENTS)
        page = browser.new_page()
        page.set_default_timeout(90_000)
        yield page


@pytest.fixture
def foreign_server():
    """An HTTP server that serves an empty page and records the headers of each request."""
    headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body></body>")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", headers=headers)
        server.shutdown()


def log_in_to_prefect(page, origin, secret):
    page.goto(origin)
    page.locator("input[type=password]").fill(f"topeka:{secret}")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Deployments").wait_for()


def log_in_with_basic_auth(page, origin, secret):
    """Fill the browser's credential cache for `origin`, as its login dialog does."""
    page.goto(origin.replace("://", f"://topeka:{secret}@") + "/version")


def attempt_writes(page, servers):
    """Try to create a Prefect flow and an MLflow experiment with a script in `page`.

    Returns the names of the servers, "prefect" or "mlflow", on which the object then exists.
    """
    name = uuid4().hex
    flows, experiments = (
        f"{servers.prefect}/api/flows",
        f"{servers.mlflow}/ajax-api/2.0/mlflow/experiments",
    )
    for url in (f"{flows}/", f"{experiments}/create"):
        page.evaluate(WRITE_SCRIPT, [url, name])
    responses = {
        "prefect": servers.client.get(f"{flows}/name/{name}"),
        "mlflow": servers.client.get(f"{experiments}/get-by-name?experiment_name={name}"),
    }
    assert {response.status_code for response in responses.values()} <= {200, 404}
    return {server for server, response in responses.items() if response.is_success}


@pytest.mark.parametrize("is_logged_in", [False, True])
def test_a_page_on_another_port_cannot_write(servers, page, foreign_server, is_logged_in):
    if is_logged_in:
        log_in_to_prefect(page, servers.prefect, servers.secret)
        log_in_with_basic_auth(page, servers.mlflow, servers.secret)
        page.goto(f"{servers.mlflow}/version")
        assert attempt_writes(page, servers) == {"mlflow"}  # the script works from its own origin

    page.goto(foreign_server.url)

    assert attempt_writes(page, servers) == set()
    socket_url = servers.prefect.replace("http", "ws") + "/api/events/in"
    assert page.evaluate(WEBSOCKET_SCRIPT, socket_url) == "rejected"
    for origin in (servers.prefect, servers.mlflow):
        with page.expect_response(f"{origin}/") as frame:
            page.evaluate(FRAME_SCRIPT, origin)
        assert frame.value.status == 403
    for headers in foreign_server.headers:
        assert "Authorization" not in headers and "Cookie" not in headers


@pytest.mark.parametrize("hostname", ["127.0.0.1", "localhost"])
def test_both_interfaces_work_after_login(servers, page, hostname):
    assert (
        servers.project.run_in_subprocess("score", env=build_env_without_prefect()).exit_code == 0
    )
    prefect, mlflow, runs_url = (
        url.replace("127.0.0.1", hostname)
        for url in (servers.prefect, servers.mlflow, servers.mlflow_runs_url)
    )
    responses = []
    page.on("response", lambda response: responses.append((response.status, response.url)))

    log_in_to_prefect(page, prefect, servers.secret)
    page.get_by_role("link", name="Deployments").click()
    page.get_by_text("topeka-retraining").first.wait_for()
    completed = {"flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
    run = servers.client.post(f"{prefect}/api/flow_runs/filter", json=completed).json()[0]
    page.goto(f"{prefect}/runs/flow-run/{run['id']}")
    page.get_by_text("Finished in state Completed").first.wait_for()
    assert not [url for status, url in responses if status in (401, 403)]

    log_in_with_basic_auth(page, mlflow, servers.secret)
    page.goto(runs_url)
    page.get_by_text("★ serving v1 promoted").first.wait_for()
    assert not [url for status, url in responses if status == 403]
