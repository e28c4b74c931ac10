"""Answers about an agent that no world model can hold: one with pixels, a memory or inputs of varying size.

Nothing is imagined. The episode is played again from its seed, and the other action is really taken.
"""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rich.markup import escape

from whyrl.catalog import preset_name, variable_names
from whyrl.core.errors import RunError
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.core.student import margin_of
from whyrl.envs.atari.protocol import AtariProtocol
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.explanations.actions import acting_in, action_name, parse_action, rivals
from whyrl.explanations.explainer import Answer, preferences, require_step
from whyrl.explanations.horizons import MAX_STEPS, cut_remark, steps_that_count, steps_to_play
from whyrl.explanations.render import saliency as replay_sentences
from whyrl.explanations.render import text
from whyrl.explanations.saliency import perturbation
from whyrl.explanations.settings import ExplainSettings, Question
from whyrl.explanations.simulator.paired_rollouts import Draw, History, Played, play_pairs
from whyrl.explanations.world_model import comparison
from whyrl.explanations.world_model.importance import decisive
from whyrl.players.baselines import Retracing
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.viz.observation_picture import ObservationPicture

_PAIRS, _STEPS_WITH_NO_END = 8, 1000


class SaliencyExplainer:
    def __init__(
        self,
        agent: TrainedAgent,
        eval_setup: EvalSetup,
        question: Question,
        settings: ExplainSettings,
        step: Any = None,
    ) -> None:
        self._saved, self._eval_setup, self._layout = (
            saved_policy_of(agent),
            eval_setup,
            eval_setup.env_spaces.observations,
        )
        self._acting, self._is_atari = acting_in(eval_setup), preset_name(eval_setup.settings.env) == "atari"
        self._gamma = agent.settings.gamma if settings.gamma is None else settings.gamma
        self._look_ahead = steps_that_count(self._gamma, question.horizon)
        self._most_steps = steps_to_play(eval_setup.env_factory.max_episode_steps, step, self._look_ahead)
        self.title = f"The {agent.settings.algorithm} agent in {Path(eval_setup.settings.env).name}"
        self.remark = "The picture glows where blurring it would sway the agent" * bool(self._layout.images)
        self.begin(question.seed)

    @property
    def steps(self) -> int:
        return len(self._found)

    def begin(self, seed: int) -> None:
        self._seed, self._episode, actions = seed, derive_seed(seed, "evaluate"), self._acting.actions
        self._found, self._seen, self._legal = list[dict[str, Any]](), list[np.ndarray](), list[np.ndarray]()
        self._saliencies: dict[int, np.ndarray] = {}
        self._follower, self._followed = self._saved.fork(), 0
        agent, ended = self._eval_setup.single_player(), False
        assert isinstance(agent, TrainedAgent)
        with contextlib.closing(CheckedEnv(self._eval_setup.env_factory)) as env:
            observation = env.reset(self._episode)
            while not ended and self.steps < self._most_steps:
                self._seen.append(self._layout.encode_batch([observation]).copy())
                self._legal.append(actions.encode_mask(env.mask))
                found = agent.inspect(observation, env.mask, position=env.position())
                self._found.append(found)
                observation, _, *ends = env.step(agent.act(observation, env.mask, position=env.position()))
                ended = any(ends)
        self._has_ended = ended
        self._chosen = actions.from_env_values(
            np.array([actions.flatten(found["action"]) for found in self._found])
        )

    def glance(self, step: int) -> str:
        value = self._found[step]["value"]
        return escape(
            f"step {step}  value {value:.3g}  chooses {action_name(self._acting, self._chosen[step])}"
        )

    def stakes(self) -> np.ndarray:
        """How far the agent holds its worst action to be below its best."""
        scores = [self._liking(step) for step in range(self.steps)]
        return np.array([0.0 if each is None else np.ptp(each[np.isfinite(each)]) for each in scores])

    def moments(self) -> list[dict[str, float]]:
        return decisive(self.stakes())

    def describe_moments(self) -> list[str]:
        said = text.of_moments(self.moments(), claim="The agent's scores of its actions differ")
        return said if self._has_ended else [*said, cut_remark(self.steps)]

    def chooses(self, step: int, action: Any) -> bool:
        return np.array_equal(self._read(step, action), self._chosen[step])

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> Answer:
        found, chosen, acting = self._found[require_step(step, self.steps)], self._chosen[step], self._acting
        values = acting.actions.to_env_values(chosen[None])[0].tolist()
        names = [action_name(acting, np.array([row])) for row in range(len(found.get("actions", ())))]
        answer = {
            "step": step,
            "steps": self.steps,
            "seed": self._seed,
            "action": np.asarray(found["action"]).tolist() if len(values) == 1 else values,
            "action_name": action_name(acting, chosen),
            "chain": [],
            "links": [],
            "preferences": preferences(found, dict(enumerate(names))),
        }
        weights = self._saliency(step)
        answer["saliency"] = weights.tolist() if self._layout.images else self._by_name(weights)
        others = rivals(acting, chosen, self._legal[step], self._liking(step))
        if why_not is not None or (verify and len(others)):
            answer |= self._why_not(step, others[0] if why_not is None else self._read(step, why_not))
        return answer | {"sentences": replay_sentences.of_replay(answer)}

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[Answer]:
        """With no why-not, since each would replay the episode."""
        return (self.answer(step) for step in steps)

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        camera, moves = (
            VideoRecorder(self._eval_setup.env_factory, self._layout),
            [found["action"] for found in self._found],
        )
        pictures = camera.frames(Retracing(moves), self._episode, max_frames=self.steps)
        # Only Atari's rendering is known to show what the agent sees, where it sees it.
        if self._layout.images and not self._is_atari:
            pictures = map(ObservationPicture(self._layout).draw_row, self._seen)
        return pictures, camera.fps

    def _why_not(self, step: int, other: np.ndarray) -> Answer:
        """Compare the two actions in real pairs, whose branches have the same luck."""
        past = [found["action"] for found in self._found[:step]]
        history = History(self._episode, past, np.concatenate(self._seen[: step + 1]))
        is_sticky = (
            self._is_atari and AtariProtocol.from_env_args(self._eval_setup.settings.env_args).sticky > 0
        )
        has_no_end = self._look_ahead > MAX_STEPS and not self._has_ended
        steps = _STEPS_WITH_NO_END if has_no_end else int(min(self._look_ahead, MAX_STEPS))

        def play(draw: Draw, branch: int) -> Played[tuple[float, bool]]:
            rewards, ended = self._rewards_after(env, draw, step, (self._chosen[step], other)[branch], steps)
            return Played((float(self._gamma ** np.arange(len(rewards)) @ rewards), ended), rewards)

        with contextlib.closing(CheckedEnv(self._eval_setup.env_factory)) as env:
            pairs, is_hindsight = play_pairs(
                env,
                self._eval_setup.env_spaces,
                history,
                play,
                count=1 if self._is_atari and not is_sticky else _PAIRS,
                other_seeds=not self._is_atari,
            )
        gaps = np.array([chosen[0] - instead[0] for chosen, instead in pairs])
        gap, margin, doubt = float(gaps.mean()), margin_of(gaps, coverage=0.9), None
        if is_hindsight:
            doubt = text.HINDSIGHT
        if steps < self._look_ahead and not all(ended for pair in pairs for _, ended in pair):
            doubt = text.of_unfinished(steps, self._gamma)
        verdict = comparison.verdict_of(gap - margin, gap + margin, negligible=0.0)
        return {
            "why_not": action_name(self._acting, other),
            "return_gap": gap,
            "interval": [gap - margin, gap + margin],
            "verdict": comparison.UNSURE if doubt else verdict,
            "doubt": doubt,
            "pairs": len(gaps),
            "look_ahead": steps,
        }

    def _rewards_after(
        self, env: CheckedEnv, draw: Draw, step: int, action: np.ndarray, most: int
    ) -> tuple[list[float], bool]:
        """Return the rewards from taking `action` at `step` on, and whether the episode ended."""
        agent, rewards = self._eval_setup.single_player(), list[float]()
        observation = env.reset(draw.seed)
        for time, found in enumerate(islice(self._found, step + 1)):
            if self._saved.settings.is_recurrent or time > step - self._layout.frames:
                agent.act(observation, env.mask, position=env.position())
            if time < step:
                draw.before_step(env)
                observation = env.step(found["action"])[0]
        if not np.array_equal(self._layout.encode_batch([observation]), self._seen[step]):
            raise RunError(
                "The episode went otherwise when played again, so no action can be compared in it."
            )
        draw.before_step(env)
        chosen = self._acting.actions.decode(action[None])[0]
        while len(rewards) < most:
            observation, reward, *ends = env.step(chosen)
            rewards.append(reward)
            if any(ends):
                return rewards, True
            chosen = agent.act(observation, env.mask, position=env.position())
        return rewards, False

    def _saliency(self, step: int) -> np.ndarray:
        if step not in self._saliencies:
            leanings, obs = self._player_at(step).action_scores, self._stack(step)
            self._saliencies[step] = (
                perturbation.image_saliency(leanings, self._layout, obs)
                if self._layout.images
                else perturbation.entry_saliency(leanings, obs, np.concatenate(self._seen).mean(0))
            )
        return self._saliencies[step]

    def _by_name(self, weights: np.ndarray) -> dict[str, float]:
        """Return a weight for each entry, and one for the whole of each text, sequence or graph."""
        names, named = variable_names(self._eval_setup.declared_variables, self._layout), dict[str, float]()
        for part in self._layout.parts:
            if part.leaf.convert:
                named[part.leaf.name("observation")] = float(weights[part.entries].sum())
            else:
                named |= zip(names[part.entries], weights[part.entries].tolist(), strict=True)
        return named

    def _player_at(self, step: int) -> Any:
        """With the memory that it had before this step."""
        if self._saved.settings.is_recurrent:
            if step < self._followed:
                self._follower, self._followed = self._saved.fork(), 0
            for time in range(self._followed, step):
                self._follower.act(View(self._stack(time), self._legal[time][None], None, np.array([time])))
            self._followed = step
        return self._follower

    def _stack(self, step: int) -> np.ndarray:
        return np.hstack([self._seen[max(0, step - back)] for back in reversed(range(self._layout.frames))])

    def _liking(self, step: int) -> np.ndarray | None:
        found = self._found[step]
        return found.get("q_values", found.get("probabilities")) if "actions" in found else None

    def _read(self, step: int, action: Any) -> np.ndarray:
        return parse_action(self._acting, action, self._chosen[step], self._legal[step])
