"""From a window of steps to action values, and in rps to a guess at the opponent's next throw."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from whyrl.agents.attention_dqn.predictor_attention import PredictorAttention, Scripts
from whyrl.agents.attention_dqn.predictors import FEATURE_SHAPE
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
from whyrl.envs.rps.game import SELF_PLAY_ID, THROWS_PER_MATCH
from whyrl.nets.layers.attention import WindowAttention
from whyrl.nets.layers.gru import GRU
from whyrl.nets.layers.mlp import MLP

_SCRIPTS = 8
_LEAD_UNITS = (3.0, 15.0, 50.0, 200.0)  # Many opponents change their ways at some lead or deficit.
_TIME_UNITS = (10.0, 60.0, THROWS_PER_MATCH / 2)
_GUESS_GAIN = 4.0


class Match(NamedTuple):
    """What the agent has worked out about a match of rps."""

    readings: Tensor  # [rows, *READINGS]
    elapsed: Tensor  # [rows]
    lead: Tensor  # [rows] wins less losses
    their_last: Tensor  # [rows, throw] one-hot, or zero


class Output(NamedTuple):
    """Rows are time first, then batch."""

    values: Tensor  # [rows, actions]: Q, or what it has beside the expected payoff
    guess: Tensor | None  # [rows, throw] logits
    features: Tensor
    state: Tensor  # [batch, memory] after the last step
    step_weights: Tensor | None  # [rows, heads, window]
    predictor_weights: Tensor | None  # [rows, heads, rotation * predictor]
    head_gains: Tensor | None  # [rows, heads]: how far each head's vote moves the guess


class SequenceNetwork(nn.Module):
    def __init__(self, settings: AttentionDQNSettings, actions: int) -> None:
        super().__init__()
        width, heads, (first, *rest) = settings.width, settings.heads, settings.hidden
        self.attention = (
            WindowAttention(steps=settings.frame_stack, width=width, heads=heads) if heads else None
        )
        inputs = width * (2 if heads else settings.frame_stack)
        self.scripts = self.weigher = self.readings = None
        if settings.predictors:
            self.scripts, self.readings = (
                Scripts(_SCRIPTS),
                nn.Linear(math.prod(FEATURE_SHAPE), first, bias=False),
            )
            self.lead_units = nn.Buffer(torch.tensor(_LEAD_UNITS), persistent=False)
            self.time_units = nn.Buffer(torch.tensor(_TIME_UNITS), persistent=False)
            inputs += _SCRIPTS + len(_LEAD_UNITS) + len(_TIME_UNITS)
        self.entry = nn.Linear(inputs, first)
        self.memory = GRU(first, settings.rnn_hidden_size) if settings.rnn_hidden_size else None
        widths = [first + settings.rnn_hidden_size, *rest]
        self.trunk = MLP(widths, activation=settings.activation, output_gain=1.0) if rest else None
        self._activate = torch.tanh if settings.activation == "tanh" else torch.relu
        if settings.predictors and heads:
            self.weigher = PredictorAttention(widths[-1], heads)
        self._voters = (heads + _SCRIPTS) * settings.predictors
        self._sizes = (actions, int(settings.dueling), 3 * settings.predicts_opponent, 3 * self._voters)
        self.outputs = nn.Linear(widths[-1], sum(self._sizes))
        self.identity = nn.Linear(widths[-1], SELF_PLAY_ID + 1) if settings.predicts_opponent else None
        with torch.no_grad():
            self.outputs.weight.mul_(0.1)
            self.outputs.bias.zero_()
            self.outputs.bias[sum(self._sizes[:3]) :][: self._voters] = 0.2

    def forward(self, tokens: Tensor, match: Match | None, state: Tensor) -> Output:
        """`tokens` is [rows, window, width], and `state` what the memory held before the first step."""
        step_weights = predictor_weights = head_gains = None
        if self.attention is None:
            parts = [tokens.flatten(1)]
        else:
            attended, step_weights = self.attention(tokens)
            parts = [tokens[:, -1], attended]
        features = self.entry(torch.cat(parts + ([] if match is None else self._circumstances(match)), 1))
        if self.readings and match:
            features = features.addmm_(match.readings.flatten(1), self.readings.weight.T)
        features = self._activate(features)
        if self.memory:
            states = self.memory(features.view(-1, state.shape[0], features.shape[1]), state)
            features, state = torch.cat((features, states.flatten(0, 1)), 1), states[-1]
        if self.trunk:
            features = self._activate(self.trunk(features))

        values, level, guess, gains = self.outputs(features).split(self._sizes, 1)
        if self.scripts and match:
            votes = self.scripts(match.elapsed)
            if self.weigher:
                weighed, predictor_weights = self.weigher(features, match.readings)
                votes, head_gains = torch.cat((weighed, votes), 1), gains[:, : self.weigher.heads]
            for_guess, for_throw, for_next = torch.bmm(gains.reshape(len(gains), 3, -1), votes).unbind(1)
            guess = guess.add(for_guess, alpha=_GUESS_GAIN) if self.identity else guess
            values = values + for_throw + for_next.roll(1, 1)
        if level.shape[1]:
            values = values + (level - values.mean(1, keepdim=True))
        return Output(
            values,
            guess if self.identity else None,
            features,
            state,
            step_weights,
            predictor_weights,
            head_gains,
        )

    def _circumstances(self, match: Match) -> list[Tensor]:
        assert self.scripts is not None
        scripts_were_right = (self.scripts(match.elapsed - 1) * match.their_last[:, None]).sum(2)
        lead, time = match.lead[:, None] / self.lead_units, match.elapsed[:, None] / self.time_units
        return [scripts_were_right, lead.tanh(), time.tanh()]
