"""A crew on a Ray cluster. Its nodes must share files and a version of whyrl, which is checked first."""

import contextlib
import logging
import os
import socket
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import psutil

from whyrl.core.errors import InputError, describe_exception, import_extra, notice
from whyrl.experiments.executors.local import Resources
from whyrl.experiments.executors.nodes import Driver, NodeReport

LOCAL = "local"
_LOOPBACK = "127.0.0.1"
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 10, 120


class RayExecutor:
    def __init__(self, address: str, *, size: int, resources_of: Callable[[Any], Resources]) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if address == LOCAL or _is_on_loopback_alone(address):
            # Ray would otherwise take loopback to mean this machine's address on its network.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        self._ray = ray = import_extra("ray", extra="ray", purpose="--ray")
        own = {"include_dashboard": False} if address == LOCAL else {}
        try:
            # Ray puts the current folder, which may be a stranger's, first on every worker's import path.
            with contextlib.chdir(sysconfig.get_path("stdlib")):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, ValueError, RuntimeError, OSError) as error:
            raise InputError(
                f"No Ray cluster answers at {address}. Give its head's HOST:PORT, auto or local. "
                f"{describe_exception(error)}"
            ) from None
        self.size, self._resources_of, self._can_grow = size, resources_of, address != LOCAL
        self._task = ray.remote(max_retries=0, max_calls=0)(_do)
        self._tickets: dict[int, Any] = {}
        self._options: dict[Resources, dict[str, float]] = {}
        self._said: set[str] = set()
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(ray.shutdown)

    def require_shared(self, *, writable: Path | None, readable: Sequence[Path]) -> None:
        """Check the nodes that are up. One that joins later is checked before each task."""
        ray, probe = self._ray, None
        if writable:
            probe = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(".probe", ".", writable)))
        self._driver = Driver.here(readable=readable, probe=probe and probe.resolve())
        pinned = import_extra(
            "ray.util.scheduling_strategies", extra="ray", purpose="--ray"
        ).NodeAffinitySchedulingStrategy
        inspect = ray.remote(num_cpus=0)(_inspect)
        asked = {
            f"The node {node['NodeManagerAddress']} ({node['NodeID'][:8]})": inspect.options(
                scheduling_strategy=pinned(node["NodeID"], soft=False)
            ).remote(self._driver)
            for node in self._nodes()
        }
        for node, answer in asked.items():
            try:
                report = ray.get(answer, timeout=_SECONDS_TO_ANSWER)
            except ray.exceptions.RayError as error:
                report = NodeReport(f"cannot run whyrl: {str(error).strip().splitlines()[-1]}", [])
            self._heed(node, report)

    def submit(self, slot: int, work: Callable[[Any], Any], item: Any) -> Future:
        resources, result = self._resources_of(item), Future[Any]()
        if resources not in self._options:
            self._options[resources] = self._options_for(resources)
        task = self._task.options(**self._options[resources])
        self._tickets[slot] = task.remote(self._driver, resources.cores, work, item)

        def unpack(done: Future) -> None:
            try:
                report, value = done.result()
                self._heed("A node", report)
                result.set_result(value)
            except BaseException as error:
                result.set_exception(error)

        self._tickets[slot].future().add_done_callback(unpack)
        return result

    def is_worker_failure(self, error: BaseException) -> bool:
        errors = self._ray.exceptions
        return isinstance(error, errors.TaskCancelledError) or (
            isinstance(error, errors.RayError) and not isinstance(error, errors.RayTaskError)
        )

    def stop(self) -> None:
        while self._tickets:
            self._ray.cancel(self._tickets.popitem()[1])

    def close(self) -> None:
        self._cleanup.close()

    def _options_for(self, resources: Resources) -> dict[str, float]:
        """Return a task's request. Runs on a GPU share it, so that all of its node's cores can work."""
        nodes = [node["Resources"] for node in self._nodes()]
        fitting = [n for n in nodes if n["CPU"] >= resources.cores and (n.get("GPU") or not resources.gpu)]
        if not fitting:
            needs = f"{resources.cores} cores{' and a GPU' if resources.gpu else ''}"
            if not self._can_grow:
                raise InputError(f"A run needs {needs}, which this machine does not have.")
            notice(f"No node has what a run needs ({needs}), so it waits for one to join. Ctrl-C stops.")
        if not resources.gpu:
            return {"num_cpus": resources.cores, "num_gpus": 0}
        slots = min(self.size, sum(node["CPU"] // resources.cores for node in fitting))
        share = sum(node["GPU"] for node in fitting) / slots if fitting else 1
        return {"num_cpus": resources.cores, "num_gpus": max(1, int(100 * min(1, share))) / 100}

    def _heed(self, node: str, report: NodeReport) -> None:
        if report.fault:
            raise InputError(
                f"{node} {report.fault}. Every node needs this version of whyrl, and must see the "
                "working folder, the results and your own code at the same paths, on a shared disk."
            )
        if new := [difference for difference in report.differences if difference not in self._said]:
            self._said.update(new)
            notice(f"{node} may not give the results that this machine would: {'; '.join(new)}.")

    def _nodes(self) -> list[dict[str, Any]]:
        return [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _is_on_loopback_alone(address: str) -> bool:
    """It also refuses a HOST:PORT where nothing listens, which Ray would wait on for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()) or "://" in address:
        return False
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from None
    with contextlib.suppress(psutil.Error):
        ends = [each.laddr for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
        bound = {end.ip.removeprefix("::ffff:") for end in ends if end and end.port == int(port)}
        return host in ("localhost", _LOOPBACK) and bound == {_LOOPBACK}
    return False


def _inspect(driver: Driver) -> NodeReport:
    return driver.inspect_node()


def _do(driver: Driver, cores: int, work: Callable[[Any], Any], item: Any) -> tuple[NodeReport, Any]:
    if (report := driver.inspect_node()).fault:
        return report, None
    driver.adopt(cores=cores)
    return report, work(item)
