"""A log as the demonstration that an agent starts from."""

import numpy as np

from whyrl.catalog.variables import declared_variables
from whyrl.causal.logs.problem import require_actions, require_reward
from whyrl.causal.logs.trajectories import Trajectories, all_steps, describe_columns
from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.core.errors import InputError, join_truncated
from whyrl.core.records import Demonstration
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.observed_variables import StateVariables
from whyrl.data.logs.log import read_log
from whyrl.data.logs.matching import bind, variables_of
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.probe import probe_env


def read_demonstration(
    data: object, env_factory: EnvFactory, env_spaces: Spaces, settings: DemonstrationSettings, max_steps: int
) -> tuple[Demonstration, list[float]]:
    """Return the last `max_steps` steps of this environment's log, and the returns of its whole episodes."""
    if env_spaces.outcomes:
        raise InputError(
            f"A log cannot be the demonstration here, since learning needs info[{env_spaces.outcomes[0]!r}]."
        )
    declared = declared_variables(env_factory, probe_env(env_factory, time_steps=False))
    state, action = variables_of(env_spaces, declared)
    log = read_log(
        data,
        settings,
        known_variables=tuple(each.name for each in state),
        known_actions=tuple(each.name for each in action),
    )
    require_actions(log)
    require_reward(log, "A demonstration")
    if len((logged := all_steps(log)).rows) < 2:
        raise InputError(
            "\n  ".join([f"{log.source} has too few whole steps. This is how it was read:", *log.describe()])
        )
    names = {variable.name.lower() for variable in state}
    extra = [index for index, name in enumerate(log.roles.state) if name.lower() not in names]
    columns = describe_columns(
        logged, left_out=extra if len(log.roles.state) - len(extra) == len(state) else ()
    )
    columns = bind(columns, env_spaces, declared, settings.env)
    logged_entries = {column.entry for column in columns.state}
    if missing := [each.name for entry, each in enumerate(state) if entry not in logged_entries]:
        raise InputError(f"{settings.env} shows {join_truncated(missing)}, which {log.source} does not have.")
    trajectories = Trajectories(log, logged, columns)
    steps = np.arange(len(trajectories))[-max_steps:]

    frame = StateVariables(ObservationLayout(env_spaces.observations.space))

    def values(codes: np.ndarray, part: tuple) -> np.ndarray:
        by_entry = {column.entry: column.decode(each) for column, each in zip(part, codes.T, strict=True)}
        return np.column_stack([by_entry[entry] for entry in sorted(by_entry)])

    now = frame.encode(values(trajectories.windows(steps), columns.state))
    following = frame.encode(values(trajectories.next_windows(steps), columns.state))
    actions, bounds = values(trajectories.actions(steps), columns.action), env_spaces.actions.bounds
    margin = 1e-6 * np.minimum(np.ptp(bounds, axis=0), 1e6)
    if ((actions < bounds[0] - margin) | (actions > bounds[1] + margin)).any():
        raise InputError(
            f"Some actions of {log.source} lie outside {env_spaces.actions.space}. Are they in other units?"
        )

    rows, index = env_spaces.empty_experience(len(steps), 1), np.arange(len(steps))
    rows.first[:, 0] = ~trajectories.follows[steps] | (index == 0)
    first_of = np.maximum.accumulate(index * rows.first[:, 0])
    stack = now[
        np.maximum(index[:, None] - np.arange(env_spaces.observations.frames)[::-1], first_of[:, None])
    ]
    rows.obs[:, 0] = stack.reshape(len(steps), -1)
    rows.final_obs[:, 0] = np.hstack((rows.obs[:, 0, now.shape[1] :], following))
    rows.action[:, 0] = env_spaces.actions.from_env_values(actions)
    rows.reward[:, 0], rows.terminated[:, 0] = trajectories.reward[steps], trajectories.terminated[steps]
    if settings.terminal_on_time_limit:
        rows.terminated[:, 0] |= np.append(log.begins, False)[trajectories.rows[steps] + 1]
    rows.legal[:] = rows.final_legal[:] = True
    firsts = np.flatnonzero(trajectories.begins)
    returns = np.add.reduceat(trajectories.reward, firsts)[:-1].tolist() if len(firsts) else []
    if settings.clip_rewards:
        rows.reward.clip(-1, 1, out=rows.reward)
    return Demonstration(rows, rows.action[:, 0].copy()), returns
