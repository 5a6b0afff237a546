"""Where a node is, and how to connect to it."""

from __future__ import annotations

import functools
import ipaddress
import ssl
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx

from ._call import Body, Call
from ._sign import sign
from .errors import ClientError

_CONNECT_SECONDS = 30
# A wrong address often gives no answer at all.
_FIRST_CONNECT_SECONDS = 3
_IDLE_SECONDS = 90


class Endpoint:
    def __init__(self, url: str, key: str, signs: bool = False) -> None:
        self.signs = signs
        self.url, self.key = url.strip().rstrip("/"), key.strip()
        if not self.key or not self.key.isprintable():
            raise ClientError("invalid_request", "the API key is empty or holds a control character")
        try:
            self._base, self._socket, self._nearby = _parse(self.url)
        except (ValueError, httpx.InvalidURL):
            # The URL is not quoted, as it may hold a password.
            shapes = "http://HOST:PORT, https://HOST/PREFIX or unix:///PATH"
            raise ClientError("invalid_request", f"the server's URL must look like {shapes}") from None
        self.encrypted = self._base.lower().startswith("https:")
        self.reached = False  # there has been a sign that the URL is right

    def request(self, call: Call, body: Body | None) -> httpx.Request:
        connect = _CONNECT_SECONDS if self.reached or self._nearby else _FIRST_CONNECT_SECONDS
        timeouts = {"connect": connect, "read": call.timeout, "write": call.timeout, "pool": None}
        headers = call.headers if self.signs else call.headers | {"authorization": "Bearer " + self.key}
        try:
            request = httpx.Request(
                call.method,
                self._base + call.target,
                headers=[(name.encode(), value.encode()) for name, value in headers.items()],
                content=body,
                extensions={"timeout": timeouts},
            )
        except httpx.InvalidURL as error:
            raise ClientError("invalid_request", f"the request has no valid URL: {error}") from None
        if self.signs:
            sign(request, self.key, call.json_body)
        return request

    def transport_settings(self) -> dict[str, Any]:
        proxy = None if self._nearby else _proxy_for(self._base)
        return {
            "uds": self._socket,
            "proxy": httpx.Proxy(proxy) if proxy else None,
            "verify": _tls_settings(self.encrypted),
            "limits": httpx.Limits(max_connections=1, max_keepalive_connections=1, keepalive_expiry=_IDLE_SECONDS),
        }


def _parse(url: str) -> tuple[str, str | None, bool]:
    """Return the base of requests, the path of a Unix socket, and whether the node is on this machine."""
    parts = urlsplit(url)
    if "?" in url or "#" in url or "@" in parts.netloc:
        raise ValueError
    if parts.scheme == "unix" and not parts.netloc and parts.path:
        return "http://localhost", unquote(parts.path), True
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError
    httpx.URL(url)
    try:
        address = ipaddress.ip_address(parts.hostname)
    except ValueError:
        return url, None, parts.hostname == "localhost"
    return url, None, address.is_loopback or address.is_unspecified


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else "http://" + proxy


@functools.cache
def _tls_settings(encrypted: bool) -> ssl.SSLContext:
    # httpx would load every certificate anew for each transport, even one for plain HTTP.
    return httpx.create_ssl_context() if encrypted else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
