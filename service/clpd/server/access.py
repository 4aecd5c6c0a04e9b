"""API keys, and the `Host` check that protects plate events when no key is set."""

import binascii
import hashlib
import hmac
import ipaddress
import socket
from contextlib import suppress
from fnmatch import fnmatchcase

from pydantic import SecretStr
from starlette.exceptions import HTTPException
from starlette.requests import Request

from clpd.server.state import get_service

# Nobody can register these in public DNS. All but the first two are Compose's and Kubernetes's.
_BUILT_IN_HOSTS = (
    "localhost",
    "*.localhost",
    "clpd",
    "clpd-gpu",
    "host.docker.internal",
    "*.svc",
    "*.svc.cluster.local",
)


class ApiKeys:
    """The accepted API keys. With none, every request is accepted."""

    def __init__(self, keys: list[SecretStr]) -> None:
        # Digests have one length, so the comparison does not reveal a key's length.
        self._digests = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in keys]

    def check(self, request: Request, form_key: bytes = b"") -> None:
        """Raise HTTP 401 unless `form_key`, or else the key in the headers, is accepted."""
        if not self._digests:
            return
        key = form_key or _get_header_key(request)
        digest = hashlib.sha256(key).digest()
        if not sum(hmac.compare_digest(digest, expected) for expected in self._digests):
            detail = "The API key is missing. Send it as X-API-Key, or as a Bearer token."
            if key:
                detail = "The API key is wrong. It must be one of the service's CLPD_API_KEYS."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})


def _get_header_key(request: Request) -> bytes:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if key := request.headers.get("x-api-key"):
        return key.strip().encode("latin-1")
    # A client that takes only a URL turns `clpd:KEY@host` into this header, which no proxy logs.
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return binascii.a2b_base64(token).partition(b":")[2]
    return token.strip().encode("latin-1") if scheme.lower() in ("bearer", "token") else b""


async def check_event_access(request: Request) -> None:
    """Require an API key, or an allowed `Host` if no key is set. Usable as a FastAPI dependency.

    Without the `Host` check, a web page could read events from the visitor's network by pointing
    its own domain at this service (DNS rebinding). A service that has no events skips it.
    """
    service = get_service(request)
    service.keys.check(request)
    settings = service.settings
    if settings.api_keys or not (settings.cameras or settings.database_url):
        return
    if not is_host_allowed(request.headers.get("host", ""), settings.allowed_hosts):
        raise HTTPException(
            403,
            "The Host header is not a known name of this service. "
            "Add the name to CLPD_ALLOWED_HOSTS, or set CLPD_API_KEYS.",
        )


def is_host_allowed(host_header: str, allowed_hosts: list[str]) -> bool:
    """Return whether `host_header` is an IP address, a built-in name or in `allowed_hosts`."""
    name, separator, port = host_header.lower().rpartition(":")
    if not (separator and port.isdecimal()):
        name = host_header.lower()
    with suppress(ValueError):
        ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
        return True
    machine_name = socket.gethostname().lower()
    patterns = (*_BUILT_IN_HOSTS, machine_name, f"{machine_name}.local", *allowed_hosts)
    return any(fnmatchcase(name.removesuffix("."), pattern) for pattern in patterns)
