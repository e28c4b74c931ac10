"""What follows an action when the policy takes over again: imagined by the model, or played for real."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from whyrl.causal.transitions import Transitions
from whyrl.core.errors import InputError
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.vector.frame_stack import push_frame
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.horizons import MAX_STEPS
from whyrl.explanations.simulator.episode import Episode, play
from whyrl.explanations.simulator.paired_rollouts import Draw, History, Played, play_pairs
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.system.memory import require_memory

_STEPS_BETWEEN_SWEEPS = 8  # of the futures that have ended
_LEAST_TRACED, _TRACED_HORIZONS = 30, 2
_MIN_FOLLOWED, _TIMES_THE_EPISODE = 10_000, 10


class Futures(NamedTuple):
    """Draw d of member m has the same luck in every branch. Rewards are discounted."""

    within: np.ndarray  # [members, branches, draws, terms]: earned up to the horizon
    beyond: np.ndarray  # the same, after it
    lengths: np.ndarray  # [members, branches, draws]
    terminated: np.ndarray  # [members, branches, draws] bool
    paid: np.ndarray  # [steps, branches]: the mean reward
    inputs: np.ndarray  # [first steps, members, branches, draws, inputs]: NaN once it has ended
    valued: np.ndarray  # [handovers, members, branches, draws, terms]: returns, if values take over at any

    def of(self, branches: slice) -> "Futures":
        return Futures._make(
            [*(part[:, branches] for part in self[:-2]), *(part[:, :, branches] for part in self[-2:])]
        )

    def note(
        self,
        subject: ExplainContext,
        time: int,
        live: tuple[np.ndarray, ...],
        inputs: np.ndarray,
        outputs: np.ndarray,
        *,
        horizon: int,
    ) -> np.ndarray:
        """Takes down a step of the futures that are `live`, and gives what it paid them."""
        members, branches, draws = self.lengths.shape
        paid = subject.gamma**time * subject.variables.term_rewards(inputs, outputs)
        (self.within if time < horizon else self.beyond)[live] += paid
        self.paid[time] = np.bincount(live[1], paid.sum(1), branches) / (members * draws)
        self.lengths[live], self.terminated[live] = time + 1, subject.variables.terminated(inputs, outputs)
        if time < len(self.inputs):
            self.inputs[time][live] = inputs
        return paid

    @property
    def returns(self) -> np.ndarray:
        return (self.within + self.beyond).sum(-1)


def blank_futures(
    subject: ExplainContext, shape: tuple[int, int, int], *, horizon: int, steps: int, traced: bool
) -> Futures:
    terms, inputs = len(subject.variables.reward_terms), len(subject.schema.inputs)
    shown = min(steps, max(_LEAST_TRACED, _TRACED_HORIZONS * horizon)) * traced
    size = 8 * np.prod(shape, dtype=float) * (shown + 20) * inputs
    require_memory(int(size), what="Imagining so many futures", fix="Lower draws or the horizon.")
    return Futures(
        np.zeros((*shape, terms)),
        np.zeros((*shape, terms)),
        np.zeros(shape, np.int64),
        np.zeros(shape, bool),
        np.zeros((steps, shape[1])),
        np.full((shown, *shape, inputs), np.nan),
        np.zeros((0, *shape, terms)),
    )


def time_limit(subject: ExplainContext, knowledge: FittedModel, episode: Episode) -> float:
    """Return the step at which an episode is truncated, which the environment may do without declaring it."""
    length = len(episode.views)
    if episode.has_ended and not episode.rows.terminated[-1]:
        return length
    return min(
        (limit for limit in (subject.limit, knowledge.time_limit) if limit and limit >= length),
        default=math.inf,
    )


def steps_to_follow(subject: ExplainContext, episode: Episode, horizon: int) -> int:
    """Return the most steps of a future. Fewer than count are followed only where it may never end."""
    counted = subject.look_ahead(horizon)
    if episode.has_ended:
        return int(
            min(
                counted,
                MAX_STEPS,
                max(_MIN_FOLLOWED, subject.limit or _TIMES_THE_EPISODE * len(episode.views)),
            )
        )
    return int(counted) if counted <= MAX_STEPS else _MIN_FOLLOWED


def first_fates(rng: np.random.Generator, members: int, endings: int, draws: int) -> np.ndarray:
    """One draw decides when a future crashes, so a branch that meets the same danger later fares the same."""
    return rng.permuted((np.arange(draws) + rng.random((members, endings, 1))) / draws, axis=2)


def meet_danger(fate: np.ndarray, danger: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each ends now, and its fate if not."""
    return fate < danger, (fate - danger).clip(0) / (1 - danger).clip(1e-9)


def imagine(
    subject: ExplainContext,
    knowledge: FittedModel,
    episode: Episode,
    at: np.ndarray,
    first: np.ndarray,
    *,
    horizon: int,
    steps: int,
    draws: int,
    traced: bool = True,
) -> Futures:
    """Branch b takes the action `first[b]` at step `at[b]`. It does not depend on the other branches."""
    model, variables, states = knowledge.model, subject.variables, len(subject.schema.state)
    members, rng, scales = model.ensemble_size, np.random.default_rng(episode.seed), np.array(knowledge.noise)
    limit = time_limit(subject, knowledge, episode)
    steps = int(min(steps, limit - at.min()))
    futures = blank_futures(subject, (members, len(at), draws), horizon=horizon, steps=steps, traced=traced)
    bounds = variables.effective_bounds(np.vstack((model.state_sample, episode.steps.inputs[:, :states])))
    # A row is one future. Each member has equally many, so some are kept on after they have ended.
    member, branch, draw = np.indices(futures.lengths.shape).reshape(3, -1)
    obs, legal = episode.rows.obs[at][branch], episode.rows.legal[at][branch]
    state, action, going = variables.obs_to_state(obs), first[branch], np.ones(len(obs), bool)
    fate = first_fates(rng, members, model.terminal_flags.sum(), draws)[member, :, draw]
    is_final = model.terminal_flags[[variable.num_classes > 0 for variable in subject.schema.outputs]]
    for time in range(steps):
        inputs = variables.make_inputs(state, action)
        prediction = model.predict(inputs.reshape(members, -1, inputs.shape[1]))
        noise = (scales * rng.standard_normal((members, draws, len(scales))))[member, draw]
        outputs = model.sample(prediction, noise.reshape(prediction.mean.shape)).reshape(len(inputs), -1)
        outputs[:, :states] = variables.with_valid_mask(outputs[:, :states].clip(*bounds), state)
        danger = prediction.probabilities[:, :, is_final, 1].reshape(fate.shape)
        outputs[:, model.terminal_flags], fate = meet_danger(fate, danger)

        live = member[going], branch[going], draw[going]
        inputs, outputs = inputs[going], outputs[going]
        futures.note(subject, time, live, inputs, outputs, horizon=horizon)
        state[going] = outputs[:, :states]
        going[going] = ~futures.terminated[live] & (at[live[1]] + time + 1 < limit)
        if not going.any():
            break

        if time % _STEPS_BETWEEN_SWEEPS == 0:
            by_member = going.reshape(members, -1)
            order = np.argsort(~by_member, axis=1, kind="stable")[:, : by_member.sum(1).max()]
            kept = (order + by_member.shape[1] * np.arange(members)[:, None]).ravel()
            member, branch, draw, obs, legal, state, action, going, fate = (
                column[kept] for column in (member, branch, draw, obs, legal, state, action, going, fate)
            )
        obs = push_frame(obs, variables.state_to_obs(state))
        legal = knowledge.masks.legal(state) if knowledge.masks else variables.legal_actions(state)
        action[going] = subject.policy.act(subject.view(obs[going], legal[going]))
    return futures


def replay(
    subject: ExplainContext,
    episode: Episode,
    at: int,
    first: np.ndarray,
    *,
    horizon: int,
    steps: int,
    draws: int,
) -> tuple[Futures, bool]:
    """Return real futures of two actions, as those of one member, and whether they have hindsight."""
    rows, frame_size = episode.rows, subject.env_spaces.observations.frame_size
    history = History(
        episode.seed, subject.actions.decode(rows.action[: at + 1])[:at], rows.obs[: at + 1, -frame_size:]
    )

    def play_branch(draw: Draw, branch: int) -> Played[tuple[Transitions, bool]]:
        real = play(subject, env, draw, np.vstack((rows.action[:at], first[branch])), most=at + steps)
        if not np.array_equal(real.rows.obs[: at + 1], rows.obs[: at + 1]):
            raise InputError(
                "The same seed and actions led somewhere else, so this step cannot be reached again to "
                "verify it. Draw the environment's random numbers from self.np_random."
            )
        return Played(
            (real.steps.select(slice(at, None)), real.rows.terminated[-1]), real.rows.reward[at:].tolist()
        )

    with contextlib.closing(CheckedEnv(subject.env_factory)) as env:
        pairs, is_hindsight = play_pairs(env, subject.env_spaces, history, play_branch, count=draws)
    futures = blank_futures(subject, (1, len(first), len(pairs)), horizon=horizon, steps=steps, traced=True)
    for draw, branch in np.ndindex(len(pairs), len(first)):
        (inputs, outputs, _), terminated = pairs[draw][branch]
        paid = subject.gamma ** np.arange(len(inputs))[:, None] * subject.variables.term_rewards(
            inputs, outputs
        )
        place = 0, branch, draw
        futures.within[place], futures.beyond[place] = paid[:horizon].sum(0), paid[horizon:].sum(0)
        futures.lengths[place], futures.terminated[place] = len(inputs), terminated
        futures.paid[: len(paid), branch] += paid.sum(1) / len(pairs)
        futures.inputs[: len(inputs), 0, branch, draw] = inputs[: len(futures.inputs)]
    return futures, is_hindsight
