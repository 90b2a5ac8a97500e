"""Several small LSTMs that read the same input, computed by one batched product per step."""

import torch
from torch import Tensor, nn


class BatchedLstm(nn.Module):
    """`lstm_count` independent LSTMs, with the gate order and initialisation of `nn.LSTM`."""

    def __init__(self, lstm_count: int, dim: int) -> None:
        super().__init__()
        bound = dim**-0.5
        self.from_input, self.from_hidden, self.bias = (
            nn.Parameter(torch.empty(lstm_count, row_count, 4 * dim).uniform_(-bound, bound))
            for row_count in (dim, dim, 1)
        )

    def forward(
        self, inputs: Tensor, repeat_count: int, final_input: Tensor | None = None
    ) -> Tensor:
        """Read `inputs` [Q, dim] `repeat_count` times, then `final_input` [dim] if it is set.

        Returns the hidden states [lstm_count, Q, steps, dim].
        """
        projected_inputs = [inputs @ self.from_input + self.bias] * repeat_count
        if final_input is not None:
            projected_inputs.append(final_input[None] @ self.from_input + self.bias)
        hidden_states: list[Tensor] = []
        cell = inputs.new_zeros(())
        for gates in projected_inputs:
            if hidden_states:
                gates = gates + hidden_states[-1] @ self.from_hidden
            input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, dim=2)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
            hidden_states.append(output_gate.sigmoid() * cell.tanh())
        return torch.stack(hidden_states, dim=2)
