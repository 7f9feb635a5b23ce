"""ASGI middleware that checks the Host, Origin and credentials of HTTP and WebSocket requests."""

from base64 import b64encode
from dataclasses import dataclass, field
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from topeka.services.processes import LOOPBACK
from topeka.services.secret import USERNAME


@dataclass(frozen=True)
class AccessMiddleware:
    """Require the server's own `Host` and `Origin`, and `auth_string` as Basic credentials.

    `auth_string` is None for an `app` that authenticates its requests itself.
    """

    app: ASGIApp
    auth_string: str | None = field(repr=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.app
        if scope["type"] != "lifespan" and (rejection := self._build_rejection_response(scope)):
            handler = rejection if scope["type"] == "http" else WebSocketClose()
        await handler(scope, receive, send)

    def _build_rejection_response(self, scope: Scope) -> Response | None:
        """Return the error response for the request in `scope`, or None if it is allowed.

        The status is 403 for another host or origin, and 401 for wrong credentials. `GET /health`
        needs no credentials.
        """
        headers, port = Headers(scope=scope), scope["server"][1]
        host = headers.get("host", "").lower()
        host_and_port = host if ":" in host else f"{host}:80"
        if host_and_port not in (f"{LOOPBACK}:{port}", f"localhost:{port}"):
            return PlainTextResponse(f"Host must be {LOOPBACK}:{port} or localhost:{port}.", 403)
        if _is_cross_origin(headers, f"http://{host}"):
            return PlainTextResponse(f"Origin must be http://{host}.", 403)
        is_health_check = (scope.get("method"), scope["path"]) == ("GET", "/health")
        if self.auth_string is None or is_health_check or _is_authorized(headers, self.auth_string):
            return None
        # Not a cookie: browsers send cookies to every port of a host, and these to one origin.
        return PlainTextResponse(
            f"Log in as {USERNAME}. The password is in the project's .topeka/secret.",
            401,
            {"WWW-Authenticate": 'Basic realm="Topeka"'},
        )


def _is_cross_origin(headers: Headers, server_origin: str) -> bool:
    """Return whether a page of another origin sent the request, other than by following a link."""
    if headers.get("origin", server_origin) != server_origin:
        return True
    # Requests for images, scripts and frames have no Origin, but do carry cached credentials.
    return (
        headers.get("sec-fetch-site") in ("same-site", "cross-site")
        and headers.get("sec-fetch-dest") != "document"
    )


def _is_authorized(headers: Headers, auth_string: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    expected_token = b64encode(auth_string.encode())
    return scheme.lower() == "basic" and compare_digest(token.encode(), expected_token)
