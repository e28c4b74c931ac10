"""Answers about one player's episode, from a world model."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.markup import escape

from whyrl.catalog import score_caveat
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.video import VideoRecorder
from whyrl.explanations.actions import IllegalAction, action_name, parse_action, rivals
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.explainer import Answer, require_step
from whyrl.explanations.horizons import cut_remark, steps_to_play
from whyrl.explanations.render import text
from whyrl.explanations.settings import Question
from whyrl.explanations.simulator.episode import play
from whyrl.explanations.simulator.paired_rollouts import Draw
from whyrl.explanations.world_model import comparison
from whyrl.explanations.world_model.chain import ENDING, Chain, ChainTracer, Node, is_target, minimal
from whyrl.explanations.world_model.dynamics import forecast
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel, episode_steps_needed
from whyrl.explanations.world_model.importance import decisive, stakes_of, steps_looked_at
from whyrl.explanations.world_model.reliability import Familiarity, cautions_for
from whyrl.explanations.world_model.rollouts import Futures, imagine, replay, steps_to_follow, time_limit
from whyrl.explanations.world_model.sensitivity import named_preferences, sensitivities
from whyrl.play.terminal import parse_move
from whyrl.players.baselines import Retracing

_MOST_RIVALS_TRACED, _STEPS_AT_ONCE, _REAL_PAIRS = 4, 8, 16
_NEGLIGIBLE = 0.05  # of what a step usually pays
_FEW_FUTURES = 0.05


class SoloEpisode:
    """All that can be asked, and refused, before there is a model."""

    def __init__(self, subject: ExplainContext, question: Question, step: Any = None) -> None:
        self.subject, self.question = subject, question
        self._most_steps = steps_to_play(subject.limit, step, subject.look_ahead(question.horizon))
        names = dict(enumerate(term.name for term in subject.variables.reward_terms))
        places = [parse_move(name, names) for name in question.rewards]
        for name in (name for name, place in zip(question.rewards, places, strict=True) if place is None):
            raise InputError(
                f"There is no reward {short_repr(name)}.{did_you_mean(name, names.values())} "
                f"Choose from: {', '.join(names.values()) or 'none'}."
            )
        self.terms = [place for place in places if place is not None] or None
        self.begin(question.seed)

    def begin(self, seed: int) -> None:
        with contextlib.closing(CheckedEnv(self.subject.env_factory)) as env:
            self.episode = play(self.subject, env, Draw(derive_seed(seed, "evaluate")), most=self._most_steps)
        self.seed, rows = seed, self.episode.rows
        self.subject.try_out(View(rows.obs, rows.legal))

    def read(self, step: int, why_not: Any) -> np.ndarray:
        rows = self.episode.rows
        return parse_action(self.subject, why_not, rows.action[step], rows.legal[step])

    def check(self, step: Any, why_not: Any) -> None:
        at = 0 if step is None else require_step(step, len(self.episode.views))
        try:
            if why_not is not None:
                self.read(at, why_not)
        except IllegalAction:
            if step is not None:  # With no step named, it may be legal at another.
                raise


class WorldModelExplainer:
    def __init__(self, played: SoloEpisode, fitted: FittedModel) -> None:
        self._played, self.fitted = played, fitted
        self.context = subject = played.subject
        self._question, self._familiarity = played.question, Familiarity(subject, fitted)
        self._tracer = ChainTracer(fitted.model, subject.variables, is_stochastic=fitted.is_stochastic)
        self.title = f"{subject.name} in {Path(subject.eval_setup.settings.env).name}"
        caveat = score_caveat(subject.eval_setup.settings.env, subject.eval_setup.settings.env_args)
        self.remark = caveat and f"All this is {caveat}"
        self._take_up_episode()

    def _take_up_episode(self) -> None:
        self.episode = self._played.episode
        self._stakes: np.ndarray | None = None
        self._followed = steps_to_follow(self.context, self.episode, self._question.horizon)
        self._cautions = cautions_for(self.context, self.fitted, self.episode)
        self._cautions += [f"{self.remark}."] * bool(self.remark)
        self._negligible = _NEGLIGIBLE * float(np.abs(self.episode.rows.reward).mean())

    @property
    def steps(self) -> int:
        return len(self.episode.views)

    def begin(self, seed: int) -> None:
        self._played.begin(seed)
        self._take_up_episode()

    def glance(self, step: int) -> str:
        rows, state = self.episode.rows, self.episode.steps.inputs[step]
        seen = "  ".join(
            f"{v.name} {v.format_value(x)}" for v, x in zip(self.context.schema.state, state, strict=False)
        )
        done = f"{action_name(self.context, rows.action[step])}, reward {rows.reward[step]:.4g}"
        return escape(f"step {step}  {seen}  -> {done}" + ", the end" * (step + 1 == self.steps))

    def stakes(self) -> np.ndarray:
        if self._stakes is None:
            subject, rows = self.context, self.episode.rows
            self._stakes = stakes_of(
                subject,
                self.fitted,
                self.episode,
                lambda step: rivals(subject, rows.action[step], rows.legal[step], None),
            )
            self._stakes *= (self._stakes > self._negligible) & self.fitted.has_learned
        return self._stakes

    def moments(self) -> list[dict[str, float]]:
        return decisive(self.stakes())

    def describe_moments(self) -> list[str]:
        said = text.of_moments(self.moments())
        if (count := len(steps_looked_at(self.context, self.steps))) < self.steps:
            said.append(f"That is from a look at {count:,} of the {self.steps:,} steps.")
        return said if self.episode.has_ended else [*said, cut_remark(self.steps)]

    def chooses(self, step: int, action: Any) -> bool:
        return self._is_chosen(step, self._played.read(step, action))

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> Answer:
        step = require_step(step, self.steps)
        asked = None if why_not is None else self._played.read(step, why_not)
        answer, rival = self._why(step, asked)
        other = rival if asked is None else asked
        if other is not None and (asked is not None or verify):
            answer |= self._why_not(answer, other, self._imagine([(step, other)]))
            if verify:
                answer["verified"] = self._verified(step, other)
        return answer | {"sentences": text.of_solo(answer)}

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[Answer]:
        for start in range(0, len(steps), _STEPS_AT_ONCE):
            found = {
                at: self._why(at, self._if_legal(at, why_not)) for at in steps[start : start + _STEPS_AT_ONCE]
            }
            pairs = [(at, rival) for at, (_, rival) in found.items() if rival is not None]
            futures = self._imagine(pairs) if pairs else None
            for index, (at, rival) in enumerate(pairs):
                assert futures is not None
                answer = found[at][0]
                answer |= self._why_not(answer, rival, futures.of(slice(2 * index, 2 * index + 2)))
            yield from (answer | {"sentences": text.of_solo(answer)} for answer, _ in found.values())

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        subject = self.context
        camera = VideoRecorder(subject.env_factory, subject.env_spaces.observations)
        moves = Retracing(subject.actions.decode(self.episode.rows.action))
        frames = camera.frames(moves, self.episode.seed, max_frames=self.steps)
        return iter(list(frames)) if subject.shares_env else frames, camera.fps

    def _is_chosen(self, step: int, action: np.ndarray) -> bool:
        return np.array_equal(
            *self.context.actions.to_env_values(np.array([action, self.episode.rows.action[step]]))
        )

    def _if_legal(self, step: int, why_not: Any) -> np.ndarray | None:
        try:
            return None if why_not is None else self._played.read(step, why_not)
        except IllegalAction:
            return None

    def _why(self, step: int, asked: np.ndarray | None) -> tuple[Answer, np.ndarray | None]:
        """And the rival that it is told against: the one `asked` about, or the best liked that matters."""
        subject, knowledge, question, view = (
            self.context,
            self.fitted,
            self._question,
            self.episode.views[step],
        )
        chosen, found = self.episode.rows.action[step], subject.policy.inspect(view)
        liking = found.get("visit_counts", found.get("q_values", found.get("probabilities")))
        others = rivals(subject, chosen, view.legal[0], liking if subject.actions.width == 1 else None)
        if asked is not None and not self._is_chosen(step, asked):
            others = asked[None]
        real, chain = self.episode.steps.select(slice(step, step + question.horizon)), Chain([], {})
        rival = next(iter(others), None)
        for other in others[: _MOST_RIVALS_TRACED * knowledge.has_learned]:
            values = subject.actions.to_env_values(other[None])[0]
            traced = self._tracer.trace(real, values, threshold=question.threshold, terms=self._played.terms)
            if traced.links and (not chain.links or any(map(is_target, traced.nodes))):
                chain, rival = traced, other
            if any(map(is_target, chain.nodes)):
                break
        state = real.inputs[0, : len(subject.schema.state)]
        cautions = [*self._cautions, *filter(None, [self._familiarity.caution(state)])]
        answer = {
            "step": step,
            "steps": self.steps,
            "seed": self._played.seed,
            "state": {v.name: v.to_json(value) for v, value in zip(subject.schema.state, state, strict=True)},
            "action": _as_json(subject.actions.decode(chosen[None])[0]),
            "action_name": action_name(subject, chosen),
            "rather_than": None if rival is None else action_name(subject, rival),
            "horizon": question.horizon,
            **self._as_data(minimal(chain) if question.minimal else chain),
            "sensitivity": sensitivities(subject, view, knowledge.model.state_sample),
            "preferences": named_preferences(subject, found, view.legal[0]),
            "trust": knowledge.as_data() | {"cautions": cautions},
        }
        return answer, rival

    def _as_data(self, chain: Chain) -> Answer:
        nodes = chain.nodes
        place = {node: index for index, node in enumerate(nodes)}
        links = [
            {"from": place[parent], "to": place[child], "effect": effect, "attention": attention}
            for parent, child, effect, attention in chain.links
        ]
        return {"chain": [self._node_as_data(node, *chain.values[node]) for node in nodes], "links": links}

    def _node_as_data(self, node: Node, value: float, otherwise: float) -> Answer:
        schema = self.context.schema
        values: list[Any] = [float(value), float(otherwise)]
        if is_target(node):
            name = ENDING if node.kind == "ending" else self.context.variables.reward_terms[node.column].name
        else:
            variable = (schema.outputs if node.kind == "outcome" else schema.inputs)[node.column]
            name, values = variable.name, [variable.to_json(value) for value in values]
        return {
            "variable": name,
            "step": node.step,
            "kind": node.kind,
            "value": values[0],
            "otherwise": values[1],
        }

    def _imagine(self, pairs: list[tuple[int, np.ndarray]]) -> Futures:
        subject, horizon, taken = self.context, self._question.horizon, self.episode.rows.action
        at, draws = np.repeat([step for step, _ in pairs], 2), subject.settings.draws
        first = np.vstack([(taken[step], other) for step, other in pairs])
        branches = subject, self.fitted, self.episode, at, first
        if self.fitted.forecaster:  # It has fewer members, and far shorter futures.
            return forecast(*branches, horizon=horizon, draws=2 * draws)
        return imagine(*branches, horizon=horizon, steps=self._followed, draws=draws)

    def _why_not(self, answer: Answer, other: np.ndarray, pair: Futures) -> Answer:
        subject, knowledge = self.context, self.fitted
        compared = comparison.compare(subject, pair, has_chance=knowledge.is_stochastic)
        verdict = comparison.verdict_of(*compared["interval"], negligible=self._negligible)
        in_chain = {node["variable"] for node in answer["chain"] if node["step"]}
        relevant = [place for place, variable in enumerate(subject.schema.state) if variable.name in in_chain]
        doubt = self._unfinished(answer["step"], pair) or self._unseen(answer["step"])
        return {
            "why_not": action_name(subject, other),
            "verdict": verdict if knowledge.has_learned and not doubt else comparison.UNSURE,
            "doubt": doubt,
            "gamma": subject.gamma,
            **compared,
            **comparison.courses(subject, pair, knowledge.model.encoder.std, relevant),
        }

    def _verified(self, step: int, other: np.ndarray) -> Answer:
        subject, first = self.context, np.array([self.episode.rows.action[step], other])
        pair, is_hindsight = replay(
            subject,
            self.episode,
            step,
            first,
            horizon=self._question.horizon,
            steps=self._followed,
            draws=_REAL_PAIRS,
        )
        pairs = pair.lengths.shape[-1]
        doubt = self._unfinished(step, pair) or (text.HINDSIGHT if is_hindsight else None)
        return comparison.compare(subject, pair, has_chance=pairs > 1) | {"pairs": pairs, "doubt": doubt}

    def _unfinished(self, step: int, pair: Futures) -> str | None:
        """Say so if futures were stopped while their rewards still counted."""
        subject, steps = self.context, self._followed
        left = time_limit(subject, self.fitted, self.episode) - step
        if steps >= min(left, subject.look_ahead(self._question.horizon)):
            return None
        is_going = ~pair.terminated & (pair.lengths >= steps)
        # A forecaster's values stand in for the rest, if there is an end to it.
        is_cut = not self.episode.has_ended if len(pair.valued) else is_going.mean() > _FEW_FUTURES
        return text.of_unfinished(steps, subject.gamma) if is_cut else None

    def _unseen(self, step: int) -> str | None:
        """Say so if the question reaches further into the episode than the model's data."""
        reached = self.fitted.episode_steps
        if min(episode_steps_needed(self.context, self.episode), step + self._followed) <= reached:
            return None
        return (
            f"The model has seen only the first {reached:,} steps of an episode. "
            f"Run the command with --seed {self._played.seed} to fit it to more."
        )


def _as_json(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _as_json(part) for key, part in action.items()}
    return [_as_json(part) for part in action] if isinstance(action, tuple) else np.asarray(action).tolist()
