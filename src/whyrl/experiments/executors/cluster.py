"""The executor on a Ray cluster, whose nodes must share a disk and have the same version of whyrl."""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from whyrl.core.errors import InputError, import_extra, notice
from whyrl.experiments.executors.base import Resources
from whyrl.system.allocator import keep_freed_memory
from whyrl.training.cluster.connection import LOCAL, connect
from whyrl.training.cluster.nodes import DriverEnvironment, NodeReport

_INSPECT_TIMEOUT_SECONDS = 120


class RayExecutor:
    """A `JobExecutor` that runs each task as a Ray task. Call `check_nodes` before `submit`."""

    def __init__(self, address: str, num_workers: int, *, resources_of: Callable[[Any], Resources]) -> None:
        self._ray = connect(address)
        self.num_workers = num_workers
        self._resources_of = resources_of
        self._can_scale_up = address != LOCAL
        self._remote_task = self._ray.remote(max_retries=0, max_calls=0)(_run_task)
        self._object_refs: dict[int, Any] = {}  # each worker's latest task
        self._task_options: dict[Resources, dict[str, float]] = {}
        self._reported_differences: set[str] = set()
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self._ray.shutdown)

    def check_nodes(self, *, writable: Path | None, readable: Sequence[Path]) -> None:
        """Raise InputError if a live node cannot do the work. Later nodes are checked at each task."""
        ray = self._ray
        marker = None
        if writable:
            temporary = tempfile.TemporaryDirectory(suffix=".probe", prefix=".", dir=writable)
            marker = Path(self._cleanup.enter_context(temporary)).resolve()
        self._driver = DriverEnvironment.capture(readable=readable, marker=marker)
        strategies = import_extra("ray.util.scheduling_strategies", extra="ray", purpose="--ray")
        inspect = ray.remote(num_cpus=0)(_inspect_node)
        pending_reports = {}
        for node in self._live_nodes():
            on_this_node = strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            name = f"The node {node['NodeManagerAddress']} ({node['NodeID'][:8]})"
            pending_reports[name] = inspect.options(scheduling_strategy=on_this_node).remote(self._driver)
        for name, object_ref in pending_reports.items():
            try:
                report = ray.get(object_ref, timeout=_INSPECT_TIMEOUT_SECONDS)
            except ray.exceptions.RayError as error:
                report = NodeReport(f"cannot run whyrl: {str(error).strip().splitlines()[-1]}", [])
            self._handle_report(name, report)

    def submit(self, worker: int, function: Callable[[Any], Any], task: Any) -> Future:
        """Start `function(task)` on any node that has the resources for it."""
        resources = self._resources_of(task)
        if resources not in self._task_options:
            self._task_options[resources] = self._options_for(resources)
        remote_task = self._remote_task.options(**self._task_options[resources])
        self._object_refs[worker] = remote_task.remote(self._driver, resources.cores, function, task)
        future = Future[Any]()

        def forward_result(ray_future: Future) -> None:
            try:
                report, result = ray_future.result()
                self._handle_report("A node", report)
                future.set_result(result)
            except BaseException as error:
                future.set_exception(error)

        self._object_refs[worker].future().add_done_callback(forward_result)
        return future

    def is_worker_failure(self, error: BaseException) -> bool:
        """Return whether the error means that a task was cancelled, or that its worker or node died."""
        errors = self._ray.exceptions
        if isinstance(error, errors.TaskCancelledError):
            return True
        return isinstance(error, errors.RayError) and not isinstance(error, errors.RayTaskError)

    def stop(self) -> None:
        """Cancel all tasks."""
        while self._object_refs:
            _, object_ref = self._object_refs.popitem()
            self._ray.cancel(object_ref)

    def close(self) -> None:
        """Disconnect from the cluster."""
        self._cleanup.close()

    def _options_for(self, resources: Resources) -> dict[str, float]:
        """Return a task's Ray resources. Runs share a GPU, so that all the cores of its node can work."""
        suitable = [
            capacity
            for capacity in (node["Resources"] for node in self._live_nodes())
            if capacity["CPU"] >= resources.cores and (capacity.get("GPU") or not resources.gpu)
        ]
        if not suitable:
            needs = f"{resources.cores} cores{' and a GPU' if resources.gpu else ''}"
            if not self._can_scale_up:
                raise InputError(f"A run needs {needs}, which this machine does not have.")
            notice(f"No node has what a run needs ({needs}), so it waits for one to join. Ctrl-C stops.")
        if not resources.gpu:
            return {"num_cpus": resources.cores, "num_gpus": 0}
        gpu_fraction = 1.0
        if suitable:
            parallel_tasks = min(self.num_workers, sum(node["CPU"] // resources.cores for node in suitable))
            gpu_fraction = min(1, sum(node["GPU"] for node in suitable) / parallel_tasks)
        return {"num_cpus": resources.cores, "num_gpus": max(1, int(100 * gpu_fraction)) / 100}

    def _handle_report(self, node_name: str, report: NodeReport) -> None:
        """Raise InputError if the node cannot do the work, and mention each of its differences once."""
        if report.error:
            raise InputError(
                f"{node_name} {report.error}. Every node needs this version of whyrl, and must see the "
                "working folder, the results and your own code at the same paths, on a shared disk."
            )
        new = [
            difference for difference in report.differences if difference not in self._reported_differences
        ]
        if new:
            self._reported_differences.update(new)
            notice(f"{node_name} may not give the results that this machine would: {'; '.join(new)}.")

    def _live_nodes(self) -> list[dict[str, Any]]:
        return [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _inspect_node(driver: DriverEnvironment) -> NodeReport:
    return driver.inspect_node()


def _run_task(
    driver: DriverEnvironment, cores: int, function: Callable[[Any], Any], task: Any
) -> tuple[NodeReport, Any]:
    """On a node, return its report and the task's result, which is None if the node cannot do the work."""
    report = driver.inspect_node()
    if report.error:
        return report, None
    driver.apply(cores=cores)
    keep_freed_memory()
    return report, function(task)
