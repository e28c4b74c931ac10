"""The policy that comes from a log: a learner's policy, and a memory of the rows that its delays need."""

from typing import TYPE_CHECKING, Any

import numpy as np

from whyrl.agents.columns.adapter import ColumnAdapter, join, like
from whyrl.config.log_columns import LogColumns
from whyrl.core.protocols import inspect_policy
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax
from whyrl.core.state import stateful
from whyrl.data.logs.history import History

if TYPE_CHECKING:
    from torch import Tensor

    from whyrl.nets.network import ObservationTensors


@stateful("digests", windowed="_policy")
class ColumnPolicy:
    """A policy over windows, as a policy for any spaces that its columns have been bound to.

    To an exported graph, the memory is a recurrent state: 1 once an episode has begun, and then the earlier
    part of the window, less its typical values so that float32 holds it.

    Attributes:
        digests: They identify the rows of the log that it learned from.
    """

    def __init__(self, policy: Any, columns: LogColumns, env_spaces: Spaces) -> None:
        self._policy, self._env_spaces = policy, env_spaces
        self._adapter = ColumnAdapter(columns, env_spaces)
        self._earlier: np.ndarray | None = None  # [num_envs, entries]: that part of the next windows
        self.digests = np.zeros(columns.num_digests, np.int64)

    @property
    def history(self) -> History:
        """The layout of its windows."""
        return self._adapter.history

    @property
    def network(self) -> Any:
        """The network of the wrapped policy."""
        return self._policy.network

    @property
    def rnn_hidden_size(self) -> int:
        """The width of an exported graph's memory."""
        return len(self.history.shift) and 1 + len(self.history.shift)

    def rebound(self, columns: LogColumns, env_spaces: Spaces) -> "ColumnPolicy":
        """Return a policy that shares these weights, for other spaces."""
        policy = ColumnPolicy(self._policy, columns, env_spaces)
        policy.digests = self.digests
        return policy

    def fork(self, seed: int | None) -> "ColumnPolicy":
        """Return a policy that shares these weights, and is at the start of an episode."""
        return self.rebound(self.history.columns, self._env_spaces)

    def act(self, view: View) -> np.ndarray:
        """Return the best legal action for each environment, and remember the step."""
        windows = self._windows(view.obs, view.elapsed)
        action = self._choose(windows, view.legal)
        self._earlier = np.hstack((windows, self._adapter.read_action(action)))[:, self.history.shift]
        return action

    def act_on_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return the codes of the best action in each window. The policy's own memory is not used."""
        return self._adapter.convert_scores(self._scores(windows))[1]

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the action and its value for a batch of one, without remembering the step."""
        windows = self._windows(view.obs, view.elapsed)
        inner = View(self.history.one_hot.encode(windows), self._adapter.convert_mask(view.legal))
        return {
            "value": inspect_policy(self._policy, inner)["value"],
            "choice": self._choose(windows, view.legal),
        }

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the action scores if each row of `obs` were the next observation of the one episode."""
        return self._adapter.convert_scores(self._scores(self._windows(obs, None)))[0]

    def trace(self, obs: "ObservationTensors", rnn_state: "Tensor | None") -> dict[str, "Tensor"]:
        """Return the scores and the next memory, using only operations that can be exported."""
        assert obs.vector is not None
        history, one_hot = self.history, self.history.one_hot
        windows = state = self._adapter.read_state(obs.vector)
        typical = like(state, history.typical[history.num_states :])
        if rnn_state is not None:
            is_reading = history.sources[history.num_states :] < history.num_states
            readings = state[:, (history.sources[history.num_states :] * is_reading).tolist()]
            at_start = (readings - typical) * like(state, is_reading * 1.0)
            memory = rnn_state.to(state.dtype)
            windows = join([state, typical + memory[:, 1:] + (1 - memory[:, :1]) * at_start])
        features = windows[:, one_hot.source.tolist()]
        is_class = like(state, one_hot.is_class * 1.0)
        features = (
            is_class * ((features - like(state, one_hot.classes)).abs() < 0.5) + (1 - is_class) * features
        )
        scores = self._policy.trace(obs._replace(vector=features), None)["scores"]
        scores, codes = self._adapter.convert_scores(scores.to(state.dtype))
        if rnn_state is None:
            return {"scores": scores.float()}
        earlier = join([windows, codes])[:, history.shift.tolist()] - typical
        return {"scores": scores.float(), "next_memory": join([rnn_state[:, :1] * 0 + 1, earlier.float()])}

    def _scores(self, windows: np.ndarray) -> np.ndarray:
        return self._policy.action_scores(self.history.one_hot.encode(windows)).astype(np.float64)

    def _choose(self, windows: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Return the best legal actions, in float64 so that they decode to the log's own values."""
        actions, scores = self._env_spaces.actions, self._adapter.convert_scores(self._scores(windows))[0]
        choices = masked_argmax(scores.astype(np.float32), legal, actions.discrete_sizes)
        return np.hstack((choices, scores[:, actions.mask_size :])) if actions.num_continuous else choices

    def _windows(self, obs: np.ndarray, elapsed: np.ndarray | None) -> np.ndarray:
        state = self._adapter.read_state(obs)
        windows = self.history.start(state)
        if self._earlier is not None and len(self._earlier) in (1, len(obs)):
            continues = True if elapsed is None else elapsed[:, None] > 0
            np.copyto(windows[:, state.shape[1] :], self._earlier, where=continues)
        return windows
