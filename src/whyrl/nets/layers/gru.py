"""A gated recurrent unit (Cho et al. 2014) over a sequence of steps."""

import torch
from torch import Tensor, nn


class GRU(nn.Module):
    """A GRU whose state can be reset in the middle of a sequence, where an episode begins."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, width)
        with torch.no_grad():
            # A range of initial forgetting rates speeds up learning long spans (Tallec and Ollivier 2018).
            self.cell.bias_hh[width : 2 * width] = torch.linspace(0, 4, width)

    def forward(self, inputs: Tensor, state: Tensor, continues: Tensor | None = None) -> Tensor:
        """Return the state after each step [time, batch, width], starting from `state` [batch, width].

        The state is reset before each step at which `continues` [time, batch, 1] is 0.
        """
        cell, width, states = self.cell, state.shape[1], []
        sizes = (2 * width, width)  # the reset and update gates, and the candidate state
        # The inputs' contribution does not depend on the state, so it is one product for all steps.
        projected = nn.functional.linear(inputs, cell.weight_ih, cell.bias_ih)
        input_gates, input_candidates = projected.split(sizes, 2)
        weight = cell.weight_hh.T
        for time, (input_gate, input_candidate) in enumerate(zip(input_gates, input_candidates, strict=True)):
            if continues is not None:
                state = state * continues[time]
            state_gate, state_candidate = torch.addmm(cell.bias_hh, state, weight).split(sizes, 1)
            reset, update = (input_gate + state_gate).sigmoid_().chunk(2, 1)
            candidate = torch.addcmul(input_candidate, reset, state_candidate).tanh_()
            state = candidate.lerp(state, update)
            states.append(state)
        return torch.stack(states)
