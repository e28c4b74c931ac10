"""Answers about an agent that no world model can hold: one that sees pixels, or has a memory.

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
from whyrl.envs.checked import CheckedEnv
from whyrl.explanations.decisions import contrast, replay_sentences, saliency
from whyrl.explanations.decisions.alternatives import acting_in, action_name, read_action, rivals
from whyrl.explanations.decisions.episode import reseed
from whyrl.explanations.decisions.explainer import Answer, preferences, require_step
from whyrl.explanations.decisions.moments import decisive
from whyrl.explanations.decisions.settings import ExplainSettings, Question
from whyrl.explanations.decisions.subject import steps_that_count
from whyrl.pages.observation_picture import ObservationPicture
from whyrl.rollout.players import Retracing
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.training.filming import MAX_FRAMES, Camera
from whyrl.training.venue import Venue

_PAIRS = 8


class ReplayExplainer:
    def __init__(
        self, agent: TrainedAgent, venue: Venue, question: Question, settings: ExplainSettings
    ) -> None:
        self._saved, self._venue, self._layout = saved_policy_of(agent), venue, venue.interface.observations
        self._acting, self._is_atari = acting_in(venue), preset_name(venue.settings.env) == "atari"
        self._gamma = agent.settings.gamma if settings.gamma is None else settings.gamma
        self._look_ahead = steps_that_count(self._gamma, question.horizon)
        self._most_steps = settings.max_episode_steps or MAX_FRAMES
        self.title = f"The {agent.settings.algorithm} agent in {Path(venue.settings.env).name}"
        self.remark = "The picture glows where blurring it would sway the agent" * bool(self._layout.images)
        self.begin(question.seed)

    @property
    def steps(self) -> int:
        return len(self._found)

    def begin(self, seed: int) -> None:
        self._seed, self._episode, actions = seed, derive_seed(seed, "evaluate"), self._acting.actions
        self._found, self._seen, self._legal = list[dict[str, Any]](), list[np.ndarray](), list[np.ndarray]()
        self._saliencies: dict[int, np.ndarray] = {}
        self._follower, self._followed = self._saved.new_player(), 0
        agent, ended = self._venue.single_player(), False
        assert isinstance(agent, TrainedAgent)
        with contextlib.closing(CheckedEnv(self._venue.recipe)) as env:
            observation = env.reset(self._episode)
            while not ended and self.steps < self._most_steps:
                self._seen.append(self._layout.encode_batch([observation]).copy())
                self._legal.append(actions.legal_row(env.mask))
                found = agent.inspect(observation, env.mask, position=env.position())
                self._found.append(found)
                observation, _, *ends = env.step(agent.act(observation, env.mask, position=env.position()))
                ended = any(ends)
        self._chosen = actions.rows_of(
            np.array([actions.entries_of(found["action"]) for found in self._found])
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

    def chooses(self, step: int, action: Any) -> bool:
        return np.array_equal(self._read(step, action), self._chosen[step])

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> Answer:
        found, chosen, acting = self._found[require_step(step, self.steps)], self._chosen[step], self._acting
        values = acting.actions.values_of(chosen[None])[0].tolist()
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
        weights = self._saliency(step).tolist()
        entries = variable_names(self._venue.declared, self._layout)
        answer["saliency"] = weights if self._layout.images else dict(zip(entries, weights, strict=True))
        others = rivals(acting, chosen, self._legal[step], self._liking(step))
        if why_not is not None or (verify and len(others)):
            answer |= self._why_not(step, others[0] if why_not is None else self._read(step, why_not))
        return answer | {"sentences": replay_sentences.of_replay(answer)}

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[Answer]:
        """With no why-not, since each would replay the episode."""
        return (self.answer(step) for step in steps)

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        camera, moves = Camera(self._venue.recipe, self._layout), [found["action"] for found in self._found]
        pictures = camera.frames(Retracing(moves), self._episode, most=self.steps)
        # Only Atari's rendering is known to show what the agent sees, where it sees it.
        if self._layout.images and not self._is_atari:
            pictures = map(ObservationPicture(self._layout).draw_row, self._seen)
        return pictures, camera.per_second

    def _why_not(self, step: int, other: np.ndarray) -> Answer:
        """Both branches of a pair have the same luck. An emulator's own cannot be drawn anew."""
        with contextlib.closing(CheckedEnv(self._venue.recipe)) as env:
            gaps = [
                self._return_after(env, step, self._chosen[step], luck)
                - self._return_after(env, step, other, luck)
                for luck in range(1 if self._is_atari else _PAIRS)
            ]
        gap, margin = float(np.mean(gaps)), margin_of(np.array(gaps), coverage=0.9)
        return {
            "why_not": action_name(self._acting, other),
            "return_gap": gap,
            "interval": [gap - margin, gap + margin],
            "verdict": contrast.verdict_of(gap - margin, gap + margin, negligible=0.0),
            "pairs": len(gaps),
            "look_ahead": self._look_ahead,
        }

    def _return_after(self, env: CheckedEnv, step: int, action: np.ndarray, luck: int) -> float:
        agent, total = self._venue.single_player(), 0.0
        observation = env.reset(self._episode)
        for time, found in enumerate(islice(self._found, step + 1)):
            if self._saved.settings.remembers or time > step - self._layout.frames:
                agent.act(observation, env.mask, position=env.position())
            if time < step:
                observation = env.step(found["action"])[0]
        if not np.array_equal(self._layout.encode_batch([observation]), self._seen[step]):
            raise RunError(
                "The episode went otherwise when played again, so no action can be compared in it."
            )
        reseed(env.env, luck)
        chosen = self._acting.actions.decode(action[None])[0]
        for time in range(self._look_ahead):
            observation, reward, *ends = env.step(chosen)
            total += self._gamma**time * reward
            if any(ends):
                break
            chosen = agent.act(observation, env.mask, position=env.position())
        return total

    def _saliency(self, step: int) -> np.ndarray:
        if step not in self._saliencies:
            leanings, obs = self._player_at(step).leanings, self._stack(step)
            self._saliencies[step] = (
                saliency.image_saliency(leanings, self._layout, obs)
                if self._layout.images
                else saliency.entry_saliency(leanings, obs, np.concatenate(self._seen).mean(0))
            )
        return self._saliencies[step]

    def _player_at(self, step: int) -> Any:
        """With the memory that it had before this step."""
        if self._saved.settings.remembers:
            if step < self._followed:
                self._follower, self._followed = self._saved.new_player(), 0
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
        return read_action(self._acting, action, self._chosen[step], self._legal[step])
