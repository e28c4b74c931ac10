"""A gated recurrent unit (Cho et al. 2014) that runs over a stretch of steps."""

import torch
from torch import Tensor, nn


class GRU(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, width)
        with torch.no_grad():
            # Units that first forget at different rates learn long spans sooner (Tallec and Ollivier 2018).
            self.cell.bias_hh[width : 2 * width] = torch.linspace(0, 4, width)

    def forward(self, inputs: Tensor, state: Tensor, keeps: Tensor | None = None) -> Tensor:
        """The state after each step [time, batch, width]. It is wiped where `keeps` [time, batch, 1] is 0."""
        cell, width, states = self.cell, state.shape[1], []
        # What the inputs add to the gates needs no state, so it is one product for all steps.
        gates, news = nn.functional.linear(inputs, cell.weight_ih, cell.bias_ih).split((2 * width, width), 2)
        weight = cell.weight_hh.T
        for time, (gate, new) in enumerate(zip(gates, news, strict=True)):
            state = state if keeps is None else state * keeps[time]
            own_gate, own_new = torch.addmm(cell.bias_hh, state, weight).split((2 * width, width), 1)
            reset, update = (gate + own_gate).sigmoid_().chunk(2, 1)
            states.append(state := torch.addcmul(new, reset, own_new).tanh_().lerp(state, update))
        return torch.stack(states)
