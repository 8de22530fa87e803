"""A cluster's address, as people write it."""

import os
import socket
from urllib.parse import urlsplit

from farm.base.errors import InputError

AUTO = "auto"  # Ray's word for the cluster that this machine is a node of
HEAD_PORT = 6379
CLIENT_PORT = 10001
REACH_LIMIT_S = 5.0


def cluster_address(given: str | None, local: bool) -> str | None:
    """HOST:PORT, ray://HOST:PORT or auto; None if the run is to stay on this machine."""
    if local:
        if given is not None:
            raise InputError("a local run uses no cluster: leave --local or --address out")
        return None
    text = (os.environ.get("RAY_ADDRESS", "") if given is None else given).strip()
    if text == "local" or (not text and given is None):
        return None
    if text == AUTO:
        return AUTO
    named = f"{'RAY_ADDRESS' if given is None else 'the address'} {text!r}"
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        port = parts.port or (CLIENT_PORT if parts.scheme else HEAD_PORT)
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        host = ""
    if not host or " " in host or parts.path.strip("/"):
        raise InputError(f"{named} is not HOST:PORT, ray://HOST:PORT or auto")
    host = f"[{host}]" if ":" in host else host
    if parts.scheme not in ("", "ray"):
        raise InputError(f"{named} is not a head's own; that is usually {host}:{HEAD_PORT}")
    return f"{'ray://' * bool(parts.scheme)}{host}:{port}"


def reach(address: str) -> tuple[str, str, int]:
    """This machine's IP as the head sees it, and the head's IP and port. Raises OSError."""
    parts = urlsplit(f"//{address.removeprefix('ray://')}")
    with socket.create_connection((parts.hostname, parts.port or 0), REACH_LIMIT_S) as connection:
        return connection.getsockname()[0], *connection.getpeername()[:2]
