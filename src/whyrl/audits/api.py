"""`whyrl.audit`, which examines a whole policy and writes a page for whoever must approve it."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from whyrl.audits import subject
from whyrl.audits.against import compare_with
from whyrl.audits.context import AuditContext
from whyrl.audits.failures.findings import find_failures
from whyrl.audits.inputs import map_actions, rank_inputs
from whyrl.audits.limits import check_limits
from whyrl.audits.options import DEFAULT_MAX_LEAVES, DEFAULT_MINUTES, AuditOptions
from whyrl.audits.render.folder import AuditFolder
from whyrl.audits.render.page import audit_page
from whyrl.audits.render.sentences import describe_failure, findings_of, summary_text
from whyrl.audits.result import AuditResult
from whyrl.audits.robustness import check_robustness
from whyrl.audits.rules.result import distil_rules, why_no_rules
from whyrl.audits.score import check_score
from whyrl.audits.variations import RangesLike, check_variations, parse_ranges
from whyrl.catalog.environments import score_caveat
from whyrl.config import user_code
from whyrl.config.names import NamesLike
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError
from whyrl.core.json_format import to_json
from whyrl.core.task import TaskKind
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.runs.players import PlayerLike, limit_threads_for, load_player, log_to_use
from whyrl.runs.redaction import withhold_secrets
from whyrl.simulation.simulator import Simulator
from whyrl.simulation.vocabulary import load_vocabulary
from whyrl.viz.progress import ProgressDisplay

_CANNOT_QUERY = (
    "The action depends on more than the latest observations, so the policy cannot be asked about other ones."
)


@dataclass(frozen=True)
class Audit:
    """The result of `whyrl.audit`. Print it to read the findings in sentences.

    Attributes:
        page: The path of the HTML page.
        fingerprint: A digest of the policy. An ONNX file that is exported from it has the same.
        mean_return: The mean return of the random episodes. From a log, it is the estimate.
        success_rate: The fraction of them that were a success, or None if success is not defined.
        keeps_limits: Whether no episode broke a limit, of the random ones or of the search.
        rules: The tree's `leaves`, `agreement`, `mean_return`, `sentences` and `file`, or None.
        limits: For each limit, the `rate` of episodes that break it, and its 95% `upper_bound`.
        failures: The worst failures of each kind, each with its `seed`, `env_args`, `return` and `command`.
        search_steps: The environment steps that the search for failures took.
        data: Everything that `whyrl audit --json` prints.
    """

    page: Path
    fingerprint: str
    mean_return: float
    success_rate: float | None
    keeps_limits: bool
    rules: dict[str, Any] | None = field(repr=False)
    limits: list[dict[str, Any]] = field(repr=False)
    failures: list[dict[str, Any]] = field(repr=False)
    search_steps: int
    data: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return self.data["summary"]


@user_code.temporary_import_paths()
def audit(
    agent: PlayerLike,
    env: str | Callable[..., Any] | None = None,
    *,
    data: Any = None,
    settings: Mapping[str, Any] | None = None,
    limits: Sequence[str] = (),
    vary: RangesLike = (),
    against: PlayerLike | None = None,
    max_leaves: int = DEFAULT_MAX_LEAVES,
    success: str | None = None,
    names: NamesLike | None = None,
    episodes: int | None = None,
    minutes: float = DEFAULT_MINUTES,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Audit:
    """Find out what a policy does, when it fails and how sure that is, and write it on one page.

    Args:
        agent: A run folder, a policy file, a loaded agent, a function from an observation to an action, or a
            model of Stable-Baselines3.
        env: The environment. It defaults to the agent's own, and any other player needs one.
        data: A log to audit from, in place of playing. The player is given as `evaluate` takes it there.
        settings: With `data`: the roles of its columns, such as `actions` and `cost`, and `gamma`.
        limits: Conditions that must hold at every step, such as "abs(angle) < 0.2".
        vary: Ranges of the environment's arguments to try, as {"gravity": (-11, -9)} or ["gravity=-11:-9"].
        against: Another player to compare with, on the same episodes.
        max_leaves: The largest number of rules.
        success: What counts as success at the last step of an episode, as "NAME > VALUE".
        names: Your names for the variables, actions, units and endings, as in `explain`.
        episodes: The number of random episodes. By default it is 300, or fewer if they are slow.
        minutes: About how long the audit may take. Its searches stop earlier if they are done.
        seed: Seeds every episode of the audit.
        env_args: Arguments for the environment's constructor.
        max_episode_steps: Truncates episodes after this many steps.
        out: The folder to write to. The default is `audit` inside a run, or else a new folder in `audits`.
        allow_import: Whether to import code that only the agent's files name. Use it only if you trust them.
        progress: Whether to show progress, or a text stream to show it on.
    """
    started = time.monotonic()
    given = {
        "limits": limits,
        "max_leaves": max_leaves,
        "episodes": episodes,
        "minutes": minutes,
        "seed": seed,
    }
    options, ranges = validate_fields(AuditOptions, given, owner="audit"), parse_ranges(vary)
    player = load_player(agent, allow_import=allow_import)
    if (data := log_to_use(player, env, data)) is not None:
        from whyrl.audits.log.api import audit_from_log  # pandas is slow to import

        unusable = {
            "vary": ranges,
            "against": against,
            "success": success,
            "names": names,
            "episodes": episodes,
            "max_episode_steps": max_episode_steps,
        }
        for name in filter(unusable.get, unusable):
            raise InputError(f"{name} is for an audit in an environment, so it does not go with a log.")
        folder = AuditFolder.choose(out, player)
        return _from_json(
            audit_from_log(
                agent,
                player,
                data,
                options,
                folder,
                settings=settings or {},
                env=env,
                env_args=env_args,
                allow_import=allow_import,
            )
        )
    if settings:
        raise InputError(f"{next(iter(settings))} describes a log, so it needs --data.")
    other = None if against is None else load_player(against, allow_import=allow_import)
    optional = {"max_episode_steps": max_episode_steps, "success": success}
    overrides = {"seed": options.seed} | {key: value for key, value in optional.items() if value is not None}
    eval_setup = EvalSetup(player, env, env_args or {}, overrides, allow_import=allow_import)
    if (kind := eval_setup.env_factory.task.kind) is not TaskKind.SINGLE_AGENT:
        raise InputError(
            f"An audit needs a single agent, and this is a {kind.value}. Use whyrl tournament or whyrl eval."
        )
    folder = AuditFolder.choose(out, player)
    other_setup = None if other is None else eval_setup.variant(other, {})
    vocabulary = load_vocabulary(eval_setup, names)
    player_name, shown_args = subject.name_of(agent, player), withhold_secrets(env_args or {})
    env_name = subject.name_of(eval_setup.settings.env if env is None else env, None)
    commands = partial(
        subject.replay_command,
        player=player_name,
        env=None if env is None else env_name,
        env_args=shown_args,
        max_episode_steps=max_episode_steps,
    )

    with (
        contextlib.closing(Simulator(eval_setup)) as simulator,
        contextlib.closing(ProgressDisplay.on(progress)) as display,
        limit_threads_for(player, other),
    ):
        context = AuditContext(simulator, vocabulary, options)
        fingerprint = subject.fingerprint(agent, player, partial(subject.first_actions, context))
        variations = check_variations(context, ranges)
        display.print("Scoring the policy")
        context.score()
        task = check_score(context)
        display.print("Searching for failures")
        findings = find_failures(context, task, variations, commands, shown_args)
        display.print("Testing its robustness")
        robustness, comparison = check_robustness(context, variations), None
        if other_setup:
            display.print("Comparing it with the other policy")
            comparison = compare_with(context, other_setup, subject.name_of(against, other))
        notes, uses, action_map, rules = {}, None, None, None
        if context.visited and context.actor.can_query:
            uses = rank_inputs(context, context.visited)
            action_map = map_actions(context, context.visited, uses)
        else:
            notes["inputs"] = _CANNOT_QUERY if context.visited else "The observation is not a few numbers."
        if reason := why_no_rules(context):
            notes["rules"] = reason
        else:
            display.print("Distilling it into rules")
            rules = distil_rules(context, task, uses, str(folder.rules))

    limit_results = check_limits(context, findings.searched)
    result = AuditResult(
        player=player_name,
        env=env_name,
        env_args=shown_args,
        fingerprint=fingerprint,
        seed=options.seed,
        units=vocabulary.units,
        task=task,
        limits=limit_results,
        keeps_limits=not any(limit.is_broken for limit in limit_results),
        findings=findings,
        rules=rules,
        max_leaves=options.max_leaves,
        inputs=uses,
        robustness=robustness,
        against=comparison,
        notes=notes,
        cautions=_cautions(context),
        seconds=time.monotonic() - started,
    )
    fields = to_json(result) | {"page": str(folder.page), "summary": summary_text(result)}
    fields["conclusions"] = [finding._asdict() for finding in findings_of(result)]
    for saved, failure in zip(fields["failures"], findings.failures, strict=True):
        saved["sentences"] = describe_failure(result, failure)
    folder.write(audit_page(result, vocabulary, action_map), fields, rules.source if rules else None)
    return _from_json(fields)


def _from_json(data: dict[str, Any]) -> Audit:
    copied = {name: data[name] for name in Audit.__annotations__ if name not in ("page", "data")}
    return Audit(page=Path(data["page"]), data=data, **copied)


def _cautions(context: AuditContext) -> list[str]:
    """Return sentences on whatever limits the meaning of every figure."""
    eval_setup, cautions = context.eval_setup, []
    traces = [episode.trace for episode in context.episodes]
    if caveat := score_caveat(eval_setup.settings.env, eval_setup.settings.env_args):
        cautions.append(f"All this is {caveat}.")
    if EnvChangeDetector(eval_setup.player, eval_setup).stale_values_warning:
        cautions.append("The environment or its code differs from the one that the agent was trained in.")
    if num_cut_off := sum(not trace.has_ended for trace in traces):
        cautions.append(
            f"{num_cut_off} episodes had not ended after {context.max_steps:,} steps, "
            "and count as far as that."
        )
    distinct = len({(trace.obs.tobytes(), trace.rewards.tobytes()) for trace in traces})
    if distinct <= len(traces) // 2:
        cautions.append(
            f"The {len(traces)} random episodes repeat each other, and only {distinct} are distinct. "
            "So they show little of other situations."
        )
    function_policy = context.actor.function_policy
    if function_policy and not function_policy.can_reset and context.actor.has_memory and context.visited:
        cautions.append(
            "The function gives different actions for the same observation. If it keeps a state, each "
            "episode began with the last one's, and every figure may be wrong. Give whyrl an object "
            "with a reset() method, which is called before each episode."
        )
    return cautions
