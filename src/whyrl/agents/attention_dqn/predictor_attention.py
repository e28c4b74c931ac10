"""Layers that vote for the opponent's next throw: attention over the predictors, and a learned sequence."""

import torch
from torch import Tensor, nn

from whyrl.agents.attention_dqn.predictors import NUM_PREDICTORS, SCORE_DECAYS
from whyrl.envs.rps.game import THROWS_PER_MATCH

_KEY_WIDTH = 16
_SCORE_GAIN = 8.0  # Scores are small, and a query would take long to grow enough to tell them apart.
_EMBEDDING_GAIN = 8.0  # A throw number is in few batches, so its embedding has to move further in each.


class PredictorAttention(nn.Module):
    """Multi-head attention in which each predictor, under each of three rotations, is a token.

    A token's key is a learned embedding together with its recent scores. Its value is its rotated vote.
    """

    def __init__(self, features: int, heads: int) -> None:
        super().__init__()
        self.heads, self._query_widths = heads, (_KEY_WIDTH, len(SCORE_DECAYS))
        self.query = nn.Linear(features, heads * sum(self._query_widths))
        self.keys = nn.Parameter(0.3 * torch.randn(_KEY_WIDTH, 3 * NUM_PREDICTORS))
        with torch.no_grad():
            self.query.weight.mul_(0.3)
            self.query.bias.view(heads, -1)[:, _KEY_WIDTH:] = 0.3 + 0.5 * torch.eye(heads, len(SCORE_DECAYS))
        rotations = torch.stack([torch.eye(3).roll(rotation, 1) for rotation in range(3)]).view(9, 3)
        self.rotations = nn.Buffer(rotations, persistent=False)

    def forward(self, features: Tensor, predictor_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return each head's vote [batch, heads, throw] and weights [batch, heads, rotation * predictor]."""
        batch_size = len(features)
        votes, scores = predictor_features[:, 0], predictor_features[:, 1:].flatten(2)
        query = self.query(features).view(batch_size, self.heads, -1)
        embedding_query, score_query = query.split(self._query_widths, 2)
        logits = torch.baddbmm(
            embedding_query.contiguous() @ self.keys, score_query, scores, alpha=_SCORE_GAIN
        )
        weights = logits.softmax(-1)
        votes_by_rotation = torch.bmm(weights.view(batch_size, -1, NUM_PREDICTORS), votes.mT)
        return votes_by_rotation.view(batch_size, self.heads, 9) @ self.rotations, weights


class ThrowNumberEmbedding(nn.Module):
    """An embedding of the throw number as several votes, so that fixed sequences of throws can be learned."""

    def __init__(self, num_votes: int) -> None:
        super().__init__()
        self.votes = nn.Embedding(THROWS_PER_MATCH + 2, 3 * num_votes, padding_idx=0)
        with torch.no_grad():
            self.votes.weight.mul_(0.1 / _EMBEDDING_GAIN)

    def forward(self, elapsed: Tensor) -> Tensor:
        """Return the votes [batch, num_votes, throw]: zero before a match, and past its usual length."""
        index = (elapsed + 1).where(elapsed < THROWS_PER_MATCH, 0)
        votes = (_EMBEDDING_GAIN * self.votes(index)).tanh().view(len(elapsed), -1, 3)
        return votes - votes.mean(2, keepdim=True)
