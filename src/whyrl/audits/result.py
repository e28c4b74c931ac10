"""Everything that an audit finds."""

from dataclasses import dataclass
from typing import Annotated, Any

from whyrl.audits.against import Comparison
from whyrl.audits.failures.findings import Findings
from whyrl.audits.inputs import InputUse
from whyrl.audits.limits import LimitResult
from whyrl.audits.robustness import RobustnessCurve
from whyrl.audits.rules.result import Rules
from whyrl.audits.score import TaskResult
from whyrl.core.json_format import INLINE


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    """The findings, as `whyrl audit --json` prints them. docs/audit.md describes each key."""

    player: str
    env: str
    env_args: dict[str, Any]
    fingerprint: str
    seed: int
    units: dict[str, str]
    task: Annotated[TaskResult, INLINE]
    limits: list[LimitResult]
    keeps_limits: bool
    findings: Annotated[Findings, INLINE]
    rules: Rules | None
    max_leaves: int
    inputs: list[InputUse] | None
    robustness: list[RobustnessCurve]
    against: Comparison | None
    notes: dict[str, str]  # by the key of a part that is missing: why
    cautions: list[str]
    seconds: float
