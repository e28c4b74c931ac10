"""Puts every registered OpenSpiel game through `whyrl check`. Each must work, or be refused with a reason."""

import json
import multiprocessing
import sys
from collections import Counter
from multiprocessing.connection import Connection

import pyspiel

from whyrl.analysis.env_checker import check_env
from whyrl.core.errors import InputError

TIMEOUT_SECONDS = 120


def report(name: str, pipe: Connection) -> None:
    """Send the verdict on one game. Any other exception ends the process, and counts as a failure."""
    try:
        result = check_env(f"openspiel:{name}", {})
        problems = list(result.problems)
        if result.seeding_works is False:
            problems.append("The same seed gives different episodes.")
    except InputError as error:
        problems = [str(error)]
    if not problems:
        pipe.send(("works", ", ".join(result.algorithms)))
    else:
        pipe.send(("refused" if name in problems[0] else "failed", problems[0].splitlines()[0]))


def verdict(name: str) -> tuple[str, str]:
    """Return "works", "refused" or "failed" with the details, from a process that may crash or hang."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=report, args=(name, sender))
    process.start()
    process.join(TIMEOUT_SECONDS)
    if process.is_alive():
        process.kill()
        return "failed", f"no answer in {TIMEOUT_SECONDS} s"
    return receiver.recv() if process.exitcode == 0 else ("failed", f"exit status {process.exitcode}")


if __name__ == "__main__":
    counts: Counter[str] = Counter()
    for game in sys.argv[1:] or sorted(pyspiel.registered_names()):
        outcome, details = verdict(game)
        counts[outcome] += 1
        print(f"{game:32} {outcome:8} {details[:150]}", flush=True)
    print(json.dumps(counts))
    sys.exit(counts["failed"] > 0)
