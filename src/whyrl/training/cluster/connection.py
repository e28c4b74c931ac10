"""Connects to a Ray cluster, or starts one on this machine."""

import contextlib
import logging
import os
import socket
import sysconfig
from typing import Any

import psutil

from whyrl.core.errors import InputError, describe_exception, import_extra

LOCAL = "local"  # the address that starts a new cluster on this machine
_LOOPBACK = "127.0.0.1"
_CONNECT_TIMEOUT_SECONDS = 10


def connect(address: str) -> Any:
    """Connect to a cluster, and return the `ray` module."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    host, _, port = address.rpartition(":")
    is_host_and_port = bool(host) and port.isdecimal() and "://" not in address
    if is_host_and_port:  # Ray would wait for minutes on a port where nothing listens.
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise InputError(f"No Ray cluster answers at {address}: {error}.") from None
    if address == LOCAL or (is_host_and_port and _listens_only_on_loopback(host, int(port))):
        # Ray would otherwise take loopback to mean this machine's address on its network.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_extra("ray", extra="ray", purpose="--ray")
    local_options = {"include_dashboard": False} if address == LOCAL else {}
    try:
        # Ray puts the current folder, which may hold untrusted files, first on every worker's import path.
        with contextlib.chdir(sysconfig.get_path("stdlib")):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_options)
    except (ConnectionError, ValueError, RuntimeError, OSError) as error:
        raise InputError(
            f"No Ray cluster answers at {address}. Give its head's HOST:PORT, auto or local. "
            f"{describe_exception(error)}"
        ) from None
    return ray


def _listens_only_on_loopback(host: str, port: int) -> bool:
    with contextlib.suppress(psutil.Error):
        listening = [
            each.laddr for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN
        ]
        bound_ips = {end.ip.removeprefix("::ffff:") for end in listening if end and end.port == port}
        return host in ("localhost", _LOOPBACK) and bound_ips == {_LOOPBACK}
    return False
