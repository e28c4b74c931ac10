"""Learned sources of a guess at the opponent's next throw, for the network to weigh."""

import torch
from torch import Tensor, nn

from whyrl.agents.attention_dqn.predictors import NUM_PREDICTORS, SCORE_DECAYS
from whyrl.envs.rps.game import THROWS_PER_MATCH

_KEY_WIDTH = 16
_SHARPNESS = 8.0  # Scores are small, and a query would take long to grow enough to tell them apart.
_EMBEDDING_PACE = 8.0  # A throw number is in few batches, so its embedding moves further in each.


class PredictorAttention(nn.Module):
    """Each predictor under each rotation is a token. Its key is its recent scores beside a learned embedding
    of which it is, and its value is its turned vote."""

    def __init__(self, features: int, heads: int) -> None:
        super().__init__()
        self.heads, self._widths = heads, (_KEY_WIDTH, len(SCORE_DECAYS))
        self.query = nn.Linear(features, heads * sum(self._widths))
        self.keys = nn.Parameter(0.3 * torch.randn(_KEY_WIDTH, 3 * NUM_PREDICTORS))
        with torch.no_grad():
            self.query.weight.mul_(0.3)
            self.query.bias.view(heads, -1)[:, _KEY_WIDTH:] = 0.3 + 0.5 * torch.eye(heads, len(SCORE_DECAYS))
        turning = torch.stack([torch.eye(3).roll(rotation, 1) for rotation in range(3)]).view(9, 3)
        self.turning = nn.Buffer(turning, persistent=False)

    def forward(self, features: Tensor, readings: Tensor) -> tuple[Tensor, Tensor]:
        """Each head's vote [batch, heads, throw], and its weights [batch, heads, rotation * predictor]."""
        votes, scores = readings[:, 0], readings[:, 1:].flatten(2)
        which, how_good = self.query(features).view(len(features), self.heads, -1).split(self._widths, 2)
        weights = torch.baddbmm(which.contiguous() @ self.keys, how_good, scores, alpha=_SHARPNESS).softmax(
            -1
        )
        by_rotation = torch.bmm(weights.view(len(features), -1, NUM_PREDICTORS), votes.mT)
        return by_rotation.view(len(features), self.heads, 9) @ self.turning, weights


class Scripts(nn.Module):
    """An embedding of the throw number, read as some sequences of votes. It can hold a fixed sequence."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.votes = nn.Embedding(THROWS_PER_MATCH + 2, 3 * count, padding_idx=0)
        with torch.no_grad():
            self.votes.weight.mul_(0.1 / _EMBEDDING_PACE)

    def forward(self, elapsed: Tensor) -> Tensor:
        """[batch, scripts, throw], and nothing before a match or past the usual end of one."""
        index = (elapsed + 1) * (elapsed < THROWS_PER_MATCH)
        votes = (_EMBEDDING_PACE * self.votes(index)).tanh().view(len(elapsed), -1, 3)
        return votes - votes.mean(2, keepdim=True)
