"""Attention DQN's network: from a window of steps to Q-values and a prediction of the opponent's throw."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from whyrl.agents.attention_dqn.predictor_attention import PredictorAttention, ThrowNumberEmbedding
from whyrl.agents.attention_dqn.predictors import FEATURE_SHAPE
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
from whyrl.envs.rps.game import SELF_PLAY_ID, THROWS_PER_MATCH
from whyrl.nets.layers.attention import WindowAttention
from whyrl.nets.layers.gru import GRU
from whyrl.nets.layers.mlp import MLP

_NUM_EMBEDDED_VOTES = 8
_LEAD_SCALES = (3.0, 15.0, 50.0, 200.0)  # Many opponents change strategy at some lead or deficit.
_TIME_SCALES = (10.0, 60.0, THROWS_PER_MATCH / 2)
_OPPONENT_VOTE_GAIN = 4.0


class MatchFeatures(NamedTuple):
    """Hand-made features of a Rock-Paper-Scissors match so far."""

    predictor_features: Tensor  # [rows, *FEATURE_SHAPE]
    elapsed: Tensor  # [rows]
    lead: Tensor  # [rows] wins minus losses
    opponent_last_throw: Tensor  # [rows, throw] one-hot, or zero at the start


class NetworkOutput(NamedTuple):
    """All that the network computes. Rows are ordered time first, then batch."""

    values: Tensor  # [rows, actions]: Q, or with `expected_payoff` the residual that is added to the payoff
    opponent_logits: Tensor | None  # [rows, throw]
    features: Tensor  # [rows, width of the last hidden layer]
    rnn_state: Tensor  # [batch, rnn_hidden_size] after the last step
    step_weights: Tensor | None  # [rows, heads, window] attention over recent steps
    predictor_weights: Tensor | None  # [rows, heads, rotation * predictor] attention over the predictors
    head_gains: Tensor | None  # [rows, heads]: how far each head's vote moves `opponent_logits`


class SequenceNetwork(nn.Module):
    """Attention over a window of steps, then an optional GRU, an MLP and the output layer.

    With predictors, the output layer also gives gains with which votes are added to the outputs.
    """

    def __init__(self, settings: AttentionDQNSettings, num_actions: int, *, predicts_opponent: bool) -> None:
        super().__init__()
        width, heads, (first_hidden, *other_hidden) = settings.width, settings.heads, settings.hidden
        self.attention = (
            WindowAttention(steps=settings.frame_stack, width=width, heads=heads) if heads else None
        )
        num_inputs = width * (2 if heads else settings.frame_stack)
        self.throw_embedding = self.predictor_attention = self.predictor_input = None
        if settings.predictors:
            self.throw_embedding = ThrowNumberEmbedding(_NUM_EMBEDDED_VOTES)
            self.predictor_input = nn.Linear(math.prod(FEATURE_SHAPE), first_hidden, bias=False)
            self.lead_scales = nn.Buffer(torch.tensor(_LEAD_SCALES), persistent=False)
            self.time_scales = nn.Buffer(torch.tensor(_TIME_SCALES), persistent=False)
            num_inputs += _NUM_EMBEDDED_VOTES + len(_LEAD_SCALES) + len(_TIME_SCALES)
        self.input_layer = nn.Linear(num_inputs, first_hidden)
        self.gru = GRU(first_hidden, settings.rnn_hidden_size) if settings.rnn_hidden_size else None
        widths = [first_hidden + settings.rnn_hidden_size, *other_hidden]
        self.trunk = MLP(widths, activation=settings.activation, output_gain=1.0) if other_hidden else None
        self._activate = torch.tanh if settings.activation == "tanh" else torch.relu
        if settings.predictors and heads:
            self.predictor_attention = PredictorAttention(widths[-1], heads)

        num_votes = heads + _NUM_EMBEDDED_VOTES if settings.predictors else 0
        self._output_sizes = (
            num_actions,
            1 if settings.dueling else 0,  # the state's value
            3 if predicts_opponent else 0,  # the logits of the opponent's throw
            3 * num_votes,  # three gains for each vote
        )
        self.output_layer = nn.Linear(widths[-1], sum(self._output_sizes))
        self.identity_head = nn.Linear(widths[-1], SELF_PLAY_ID + 1) if predicts_opponent else None
        with torch.no_grad():
            self.output_layer.weight.mul_(0.1)
            self.output_layer.bias.zero_()
            first_gain = sum(self._output_sizes[:3])
            self.output_layer.bias[first_gain : first_gain + num_votes] = 0.2

    def forward(self, tokens: Tensor, match: MatchFeatures | None, rnn_state: Tensor) -> NetworkOutput:
        """Return the outputs for `tokens` [rows, window, width], from `rnn_state` before the first step."""
        step_weights = predictor_weights = head_gains = None
        if self.attention is None:
            inputs = [tokens.flatten(1)]
        else:
            attended, step_weights = self.attention(tokens)
            inputs = [tokens[:, -1], attended]
        if match is not None:
            inputs += self._match_inputs(match)
        features = self.input_layer(torch.cat(inputs, 1))
        if self.predictor_input and match:
            features = features.addmm_(match.predictor_features.flatten(1), self.predictor_input.weight.T)
        features = self._activate(features)
        if self.gru:
            states = self.gru(features.view(-1, rnn_state.shape[0], features.shape[1]), rnn_state)
            features, rnn_state = torch.cat((features, states.flatten(0, 1)), 1), states[-1]
        if self.trunk:
            features = self._activate(self.trunk(features))

        values, state_value, opponent_logits, gains = self.output_layer(features).split(self._output_sizes, 1)
        if self.throw_embedding and match:
            votes = self.throw_embedding(match.elapsed)
            if self.predictor_attention:
                attended_votes, predictor_weights = self.predictor_attention(
                    features, match.predictor_features
                )
                votes = torch.cat((attended_votes, votes), 1)
                head_gains = gains[:, : self.predictor_attention.heads]
            # A vote for a throw counts for the opponent's playing it, for playing it, and for beating it.
            for_opponent, for_same, for_beating = torch.bmm(gains.reshape(len(gains), 3, -1), votes).unbind(1)
            if self.identity_head:
                opponent_logits = opponent_logits.add(for_opponent, alpha=_OPPONENT_VOTE_GAIN)
            values = values + for_same + for_beating.roll(1, 1)
        if state_value.shape[1]:
            values = values + (state_value - values.mean(1, keepdim=True))
        return NetworkOutput(
            values,
            opponent_logits if self.identity_head else None,
            features,
            rnn_state,
            step_weights,
            predictor_weights,
            head_gains,
        )

    def _match_inputs(self, match: MatchFeatures) -> list[Tensor]:
        """Return how right the embedded votes were at the last throw, the lead, and the throw number."""
        assert self.throw_embedding is not None
        last_votes = self.throw_embedding(match.elapsed - 1)
        vote_accuracy = (last_votes * match.opponent_last_throw[:, None]).sum(2)
        lead, time = match.lead[:, None] / self.lead_scales, match.elapsed[:, None] / self.time_scales
        return [vote_accuracy, lead.tanh(), time.tanh()]
