"""Runs slow calls in worker processes, and keeps their results.

A page asks for the calls that it needs each time that it is drawn. It gets the result, or else the progress.
"""

import contextlib
import hashlib
import multiprocessing
import pickle
import re
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from whyrl.studio import worker
from whyrl.system.processes import start_worker

_MAX_JOBS, _MAX_RESULT_BYTES = 1000, 300 * 2**20
_ABANDONED_SECONDS = 3.0  # since a page last asked. Such a job gives way to one that a page is waiting for.
_IDLE_SECONDS = 600.0


class Lane(NamedTuple):
    """Names a worker. Its calls run in turn, and share whatever it has loaded."""

    name: object
    stays_open: bool = True
    is_low_priority: bool = False


@dataclass(eq=False)
class Job:
    """One call, and how it stands."""

    id: str
    function: str  # as "module:name" under `work`
    arguments: tuple
    created: float = field(default_factory=time.monotonic)
    asked: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)
    is_cancelled: bool = False
    progress: str = ""
    fraction: float | None = None
    notices: list[str] = field(default_factory=list)
    result: Any = None
    size: int = 0  # of the result, in bytes
    error: str = ""
    is_refused: bool = False  # The error is in what was asked, so asking again would not help.
    untrusted: str = ""  # the name of the code that it needs consent to import

    @property
    def is_pending(self) -> bool:
        """Whether it is waiting or at work."""
        return not self.ended.is_set()

    @property
    def is_done(self) -> bool:
        """Whether it has a result."""
        return self.ended.is_set() and not (self.error or self.untrusted or self.is_cancelled)

    @property
    def seconds(self) -> int:
        """The time since it was first asked for."""
        return int(time.monotonic() - self.created)

    @property
    def is_abandoned(self) -> bool:
        """Whether no page is waiting for it."""
        return time.monotonic() - self.asked > _ABANDONED_SECONDS


class Jobs:
    """The jobs by their ids, and a thread for each lane that feeds its worker."""

    def __init__(self, allowed: Collection[str]) -> None:
        self._allowed = allowed  # the names of code that the user has consented to, which may grow
        self._jobs: dict[str, Job] = {}  # least recently asked for first
        self._queues: dict[Lane, list[Job]] = {}
        self._changed, self._is_closed = threading.Condition(), False
        self._threads: list[threading.Thread] = []
        self._spare: _Worker | None = None

    def prepare(self) -> None:
        """Start a worker for whichever lane next needs one, since importing PyTorch takes seconds."""
        with self._changed:
            if not (self._spare or self._is_closed):
                self._spare = _Worker(preloads=True)

    def ask(self, lane: Lane, function: str, *arguments: Any, key: object = None, wait: float = 0.2) -> Job:
        """Return the job of a call, after starting it if it is new and waiting a little for it to end.

        Calls with the same `key` are one job. By default, the key is the function and the arguments.
        """
        job_id = self.id_of((function, arguments) if key is None else key)
        with self._changed:
            if (job := self._jobs.pop(job_id, None)) is None:
                job = Job(job_id, function, arguments)
                if lane not in self._queues:
                    self._queues[lane] = []
                    self._threads = [*filter(threading.Thread.is_alive, self._threads)]
                    self._threads.append(threading.Thread(target=self._feed, args=(lane,), daemon=True))
                    self._threads[-1].start()
                self._queues[lane].append(job)
                self._changed.notify_all()
                self._evict()
            self._jobs[job_id], job.asked = job, time.monotonic()
        job.ended.wait(wait)
        return job

    @staticmethod
    def id_of(key: object) -> str:
        """Return the id of the job with a key."""
        return hashlib.sha256(ascii(key).encode()).hexdigest()[:20]

    def find(self, job_id: str) -> Job | None:
        """Return the job with an id, if it is still kept."""
        return self._jobs.get(job_id)

    def cancel(self, job_id: str) -> None:
        """End a job. It stays cancelled until it is forgotten."""
        if (job := self.find(job_id)) and job.is_pending:
            job.is_cancelled = True
            job.ended.set()

    def forget(self, job_id: str) -> None:
        """Drop a job, so that the next page that needs it starts it again."""
        self.cancel(job_id)
        with self._changed:
            self._jobs.pop(job_id, None)

    def forget_where(self, is_stale: Callable[[Job], bool]) -> None:
        """Drop the jobs that have ended without a result and that `is_stale` selects."""
        with self._changed:
            for job in list(self._jobs.values()):
                if not (job.is_pending or job.is_done) and is_stale(job):
                    del self._jobs[job.id]

    def close(self) -> None:
        """End every worker."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(5)
        if self._spare:
            self._spare.kill()

    def _evict(self) -> None:
        ended = [job for job in self._jobs.values() if not job.is_pending]
        size = sum(job.size for job in ended)
        for job in ended:
            if len(self._jobs) > _MAX_JOBS or size > _MAX_RESULT_BYTES:
                size -= self._jobs.pop(job.id).size

    def _feed(self, lane: Lane) -> None:
        process: _Worker | None = None
        while job := self._next_job(lane):
            try:
                process = process or self._new_worker()
                process.connection.send(
                    (job.function, job.arguments, list(self._allowed), lane.is_low_priority)
                )
                is_usable = self._follow(job, process.connection, lane)
            except (EOFError, OSError):
                job.error, is_usable = (
                    "The process that was doing this has crashed, or has run out of memory.",
                    False,
                )
            job.ended.set()
            if process and not is_usable:
                process.kill()
                process = None
        if process:
            process.kill()

    def _new_worker(self) -> "_Worker":
        with self._changed:
            spare, self._spare = self._spare, None
            return spare or _Worker(preloads=False)

    def _next_job(self, lane: Lane) -> Job | None:
        """Return the job that was asked for last, or None once the lane has closed."""
        with self._changed:
            queue = self._queues[lane]
            while self._changed.wait_for(
                lambda: queue or self._is_closed, _IDLE_SECONDS if lane.stays_open else 0
            ):
                if self._is_closed:
                    break
                queue.remove(job := max(queue, key=lambda each: each.asked))
                if job.is_pending and not job.is_abandoned:
                    return job
                if job.is_pending:
                    self._jobs.pop(job.id, None)
            del self._queues[lane]
            return None

    def _follow(self, job: Job, connection: Connection, lane: Lane) -> bool:
        """Take in a worker's messages until the job ends. Return False if it must be interrupted instead."""
        while not (job.is_cancelled or self._is_closed):
            if job.is_abandoned and any(not each.is_abandoned for each in list(self._queues[lane])):
                self.forget(job.id)
            elif connection.poll(0.1):
                message = connection.recv_bytes()
                kind, content = pickle.loads(message)
                if kind == worker.PROGRESS:
                    percent = re.match(r"(\d+)%\s+", content)
                    job.fraction = percent and int(percent[1]) / 100
                    job.progress = content[percent.end() :] if percent else content
                elif kind == worker.NOTICE:
                    job.notices.append(content.removeprefix("Note: "))
                else:
                    job.result, job.size = (content, len(message)) if kind == worker.RESULT else (None, 0)
                    job.error = content if kind in (worker.ERROR, worker.REFUSED) else ""
                    job.is_refused = kind == worker.REFUSED
                    job.untrusted = content if kind == worker.UNTRUSTED else ""
                    return True
        return False


class _Worker:
    """A worker process, and the server's end of its pipe."""

    def __init__(self, *, preloads: bool) -> None:
        self.connection, other_end = multiprocessing.Pipe()
        with contextlib.closing(other_end):
            self._process: BaseProcess = start_worker(worker.work, other_end, preloads)

    def kill(self) -> None:
        self.connection.close()
        self._process.join(0.2)  # An idle one exits by itself.
        self._process.terminate()
        self._process.join(2)
