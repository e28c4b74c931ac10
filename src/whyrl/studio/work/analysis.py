"""Audits, causal graphs and latent spaces."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import whyrl
from whyrl.analysis.latents.view import show_latents
from whyrl.runs.causal_files import CausalFiles
from whyrl.studio.work.records import Figure, PolicyFile
from whyrl.studio.worker import progress
from whyrl.studio.workspace import Workspace


def audit(run: Path, options: Mapping[str, Any]) -> None:
    """Audit a run, into its own folder."""
    whyrl.audit(run, **options, progress=progress())


def causal_graph(root: Path, policy: PolicyFile, log: str | None, roles: Mapping[str, Any]) -> list[Figure]:
    """Return the graph of a policy's log, or else of random steps in its environment."""
    with Workspace(root).scratch() as folder:
        # The policy's own actions follow the state, and would take some of its edges.
        settings = roles if log else {"agent": str(policy.path.absolute()), "explore": 1.0}
        result = whyrl.discover(data=log, settings=settings, out=folder, progress=progress())
        parents = [f"{child} depends on {result.describe_parents(child)}." for child in result.graph]
        parents.append("Strengths are in nats per step. A question mark means that the data cannot decide.")
        return [
            Figure("What causes what", [*parents, *result.cautions], CausalFiles(folder).drawing.read_bytes())
        ]


def latents(root: Path, policy: PolicyFile) -> list[Figure]:
    """Return the pictures of `whyrl latents`."""
    with Workspace(root).scratch() as folder:
        report = show_latents(str(policy.path.absolute()), out=folder)
        return [
            Figure(heading, [caption], Path(picture).read_bytes())
            for (heading, caption), picture in zip(
                report["captions"].items(), report["pictures"], strict=True
            )
        ]
