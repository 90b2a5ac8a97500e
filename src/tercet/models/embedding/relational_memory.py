"""R-MeN's recurrent cell: attention over the memory slots and one input, then an MLP and gates.

A step is split into the terms that depend only on the input (`encode_inputs`), only on the memory
(`encode_memory`), and on both (`forward`). Each encoding is then reused for many pairs.

Shapes: N slots, H heads of size n, and k = H * n values per slot.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from tercet.kernels.product import compute_dot_products


def _apply_linear(layer: nn.Module, inputs: Tensor) -> Tensor:
    """Return `layer(inputs)`, computed by Tercet's matrix product kernel."""
    weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
    product = compute_dot_products(inputs.reshape(1, -1, inputs.shape[-1]), weight.unsqueeze(0))
    return (product + bias).view(*inputs.shape[:-1], -1)


class RelationalMemory(nn.Module):
    """With `follows_paper`, a step is as in the paper's text; otherwise as in the authors' code.

    The code adds a bias and a LayerNorm to the query, key and value projections. Its residual
    connection comes from the memory, whereas the paper's comes from the input.
    """

    def __init__(
        self,
        input_width: int,
        *,
        slot_count: int,
        head_count: int,
        head_size: int,
        layer_count: int,
        is_gated: bool,
        follows_paper: bool,
    ) -> None:
        super().__init__()
        self.slot_count, self.head_count, self.head_size = slot_count, head_count, head_size
        self.is_gated, self.follows_paper = is_gated, follows_paper
        self.slot_width = k = head_count * head_size
        self.embed = nn.Linear(input_width, k)
        self.qkv = nn.Linear(k, 3 * k, bias=not follows_paper)
        self.qkv_norm = nn.Identity() if follows_paper else nn.LayerNorm(3 * k)
        self.mlp = nn.ModuleList(nn.Linear(k, k) for _ in range(layer_count))
        self.norms = nn.ModuleList(nn.LayerNorm(k) for _ in range(2))
        self.input_gates = nn.Linear(k, 2)
        self.memory_gates = nn.Linear(k, 2)
        # The widths of the concatenated parts that `encode_inputs` and `encode_memory` return.
        self.input_part_widths = [k, k, k if follows_paper else 0, 2]
        self.memory_part_widths = [slot_count * width for width in (k, k, k, head_count, 2)]

    def create_initial_memory(self) -> Tensor:
        """Return the memory [1, 1, N, k] before any input."""
        device = self.embed.weight.device
        return torch.eye(self.slot_count, self.slot_width, device=device)[None, None]

    def encode_inputs(self, vectors: Tensor) -> Tensor:
        """Concatenate the key, value, residual and gate logits of `vectors` [..., input_width].

        The residual is empty unless `follows_paper` is set.
        """
        # A constant column lets one matrix hold both the weight and the bias of `embed`.
        inputs = pad(vectors.reshape(-1, vectors.shape[-1]), (0, 1), value=1)
        embed = torch.cat([self.embed.weight.T, self.embed.bias.unsqueeze(0)])
        # With many vectors, multi_dot multiplies the two weight matrices first.
        qkv = torch.linalg.multi_dot([inputs, embed, self.qkv.weight.T])
        if not self.follows_paper:
            qkv = self.qkv_norm(qkv + self.qkv.bias)
        keys_values = qkv[:, self.slot_width :]
        gates = inputs @ (embed @ self.input_gates.weight.T) + self.input_gates.bias
        parts = [keys_values, inputs @ embed, gates] if self.follows_paper else [keys_values, gates]
        return torch.cat(parts, dim=1).view(*vectors.shape[:-1], -1)

    def encode_memory(self, memory: Tensor) -> Tensor:
        """Concatenate the terms of a step that depend only on `memory` [P, A, N, k].

        They are the slots, their queries, the output and the log-normaliser of their attention
        over the slots, and their gate logits.
        """
        if self.follows_paper:
            qkv = self.qkv(memory)
        else:
            qkv = self.qkv_norm(_apply_linear(self.qkv, memory))
        qkv = qkv.unflatten(3, (3, self.head_count, self.head_size))
        queries, keys, values = qkv.unbind(3)  # [P, A, N, H, n]
        queries = queries * self.head_size**-0.5
        logits = (queries.unsqueeze(3) * keys.unsqueeze(2)).sum(5)  # [P, A, N, N, H]
        slot_outputs = (logits.softmax(3).unsqueeze(5) * values.unsqueeze(2)).sum(3)
        gates = self.memory_gates(memory.tanh())
        parts = memory, queries, slot_outputs, logits.logsumexp(3), gates
        return torch.cat([part.flatten(2) for part in parts], dim=2)

    def forward(self, encoded_memory: Tensor, encoded_inputs: Tensor) -> Tensor:
        """Return the next memory [P, A, C, N, k] for each pair of a memory and an input.

        `encoded_memory` is [P or 1, A, ...] and `encoded_inputs` is [P, C, ...].
        """
        memory, queries, slot_outputs, log_normalizers, memory_gates = (
            part.unflatten(2, (1, self.slot_count, -1))
            for part in encoded_memory.split(self.memory_part_widths, dim=2)
        )
        keys, values, input_residual, input_gates = (
            part[:, None, :, None] for part in encoded_inputs.split(self.input_part_widths, dim=2)
        )
        head_shape = self.head_count, self.head_size
        input_logits = (queries * keys).unflatten(4, head_shape).sum(5)
        # The input's weight in a softmax over the slots and the input.
        input_weights = (input_logits - log_normalizers).sigmoid().unsqueeze(5).to(values.dtype)
        attention_outputs = torch.lerp(
            slot_outputs.unflatten(4, head_shape).to(values.dtype),
            values.unflatten(4, head_shape),
            input_weights,
        )
        residual = input_residual if self.follows_paper else memory
        update = self._apply_mlp(self.norms[0](attention_outputs.flatten(4) + residual))
        if not self.is_gated:
            return update
        input_gate, forget_gate = (input_gates + memory_gates).split(1, dim=4)
        gated_update = input_gate.sigmoid() * update.tanh()
        return torch.addcmul(gated_update, (forget_gate + 1).sigmoid(), memory)

    def _apply_mlp(self, inputs: Tensor) -> Tensor:
        """Apply the MLP with its residual connection and LayerNorm."""
        hidden = inputs
        for depth, layer in enumerate(self.mlp):
            hidden = _apply_linear(layer, hidden.relu() if depth else hidden)
        return self.norms[1](inputs + hidden)
