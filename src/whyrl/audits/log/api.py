"""Audits a player from a log, and writes the audit's folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from whyrl.audits import subject
from whyrl.audits.log.findings import examine
from whyrl.audits.log.report import audit_json, audit_page
from whyrl.audits.options import AuditOptions
from whyrl.audits.render.folder import AuditFolder
from whyrl.evaluation.offline.api import open_log_for
from whyrl.evaluation.offline.evaluator import act_along
from whyrl.nets.threads import training_threads
from whyrl.runs.players import LoadedPlayer, PlayerLike

_FINGERPRINT_STEPS = 200


def audit_from_log(
    agent: PlayerLike,
    player: LoadedPlayer,
    data: object,
    options: AuditOptions,
    folder: AuditFolder,
    *,
    settings: Mapping[str, Any],
    env: object,
    env_args: Mapping[str, Any] | None,
    allow_import: bool,
) -> dict[str, Any]:
    """Return the audit's JSON, after writing it with the page and the rules."""
    with training_threads(1):
        evaluator, window_player = open_log_for(
            player,
            data,
            {"seed": options.seed, **settings},
            env,
            env_args,
            needs_verdict=False,
            allow_import=allow_import,
        )
        windows = evaluator.trajectories.windows(evaluator.steps[:_FINGERPRINT_STEPS])
        fingerprint = subject.fingerprint(
            agent, player, lambda: act_along(window_player, windows, np.arange(len(windows)) == 0)
        )
        findings = examine(evaluator, window_player, options.limits, options.max_leaves, str(folder.rules))
    name = subject.name_of(agent, player)
    result = audit_json(findings, name, fingerprint) | {"page": str(folder.page)}
    folder.write(
        audit_page(findings, name, fingerprint), result, findings.rules.source if findings.rules else None
    )
    return result
