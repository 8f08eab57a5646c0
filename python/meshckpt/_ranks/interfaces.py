"""Where a rank listens in a job of several hosts: where the job's own backend does."""

from __future__ import annotations

import os
import socket
from ipaddress import ip_address

from .. import _core
from .._errors import Error


def address_towards(host: str | None) -> str | None:
    """This host's own address on the route to `host`. It sends nothing."""
    for family, kind, _, _, target in socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM) if host else ():
        with socket.socket(family, kind) as probe:
            if probe.connect_ex(target) == 0:
                return probe.getsockname()[0]
    return None


def is_loopback(address: str) -> bool:
    return ip_address(address).is_loopback


def devices_for(own_address: str | None) -> str:
    """UCX's names for them, between commas. `own_address` counts if the job's settings name none."""
    for variable in ("UCX_NET_DEVICES", "GLOO_SOCKET_IFNAME"):
        if names := os.environ.get(variable):
            return names
    interfaces = _core.network_interfaces()
    if pattern := os.environ.get("NCCL_SOCKET_IFNAME"):
        found = [name for name, _ in interfaces if _nccl_takes(name, pattern)]
    else:
        found = [name for name, address in interfaces if address == own_address]
    if not found:
        why = f"none matches NCCL_SOCKET_IFNAME={pattern}" if pattern else "the job's store does not show it"
        cause = f"which network interface leads to the other hosts is not known, since {why}"
        raise Error("invalid_argument", f"{cause}: name it in UCX_NET_DEVICES")
    return found[0]


def _nccl_takes(name: str, pattern: str) -> bool:
    """NCCL's patterns are prefixes between commas. "=" before them asks for whole names, and "^" for all others."""
    listed = pattern.removeprefix("^")
    words = tuple(listed.removeprefix("=").split(","))
    is_listed = name in words if listed.startswith("=") else name.startswith(words)
    return is_listed if listed == pattern else not is_listed and name != "lo"
