"""Signs requests (RFC 9421), so that the key itself is never sent."""

from __future__ import annotations

import base64
import functools
import hashlib
import os
import time
from collections.abc import Callable

import httpx

from .errors import ClientError

_SIGNED_HEADERS = ("content-digest", "idempotency-key", "sandlot-job-owner")


@functools.lru_cache(maxsize=16)
def signer(key: str) -> tuple[Callable[[bytes], bytes], str]:
    """Return what signs for an API key, and the key's ID."""
    try:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ed25519
    except ImportError:
        raise ClientError("invalid_request", "signing needs the package cryptography: install sandlot[sign]") from None
    seed = hashlib.sha256(b"sandlot request signing\n" + key.encode()).digest()
    private = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
    public = private.public_key().public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw)
    return private.sign, "key-" + hashlib.sha256(public).hexdigest()[:20]


def sign(request: httpx.Request, key: str, json_body: bytes | None) -> None:
    signature_of, key_id = signer(key)
    if json_body is not None:
        request.headers["content-digest"] = f"sha-256={_item(hashlib.sha256(json_body).digest())}"
    path, _, query = request.url.raw_path.decode().partition("?")
    covered = {"@method": request.method, "@path": path, "@query": "?" + query}
    covered |= {name: request.headers[name] for name in _SIGNED_HEADERS if name in request.headers}
    names = " ".join(f'"{name}"' for name in covered)
    parameters = f'({names});created={int(time.time())};keyid="{key_id}";nonce="{os.urandom(16).hex()}"'
    base = "\n".join(f'"{name}": {value}' for name, value in (covered | {"@signature-params": parameters}).items())
    request.headers["signature-input"] = "sandlot=" + parameters
    request.headers["signature"] = "sandlot=" + _item(signature_of(base.encode()))


def _item(data: bytes) -> str:
    return f":{base64.b64encode(data).decode()}:"
