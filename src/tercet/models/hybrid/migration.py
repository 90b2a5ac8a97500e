"""Completes a hybrid's `state_dict` that was stored without `walk_length` and `scorer_index`."""

from typing import Any

import numpy as np
import torch

from tercet.rules.grounding import index_training_facts


def add_missing_buffers(model: Any, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """A `load_state_dict` pre-hook. It inserts the values that such a model was trained with."""
    if f"{prefix}walk_length" in state_dict:
        return
    degrees = np.diff(index_training_facts(model.graph).out_starts)
    has_hubs = (degrees * degrees).sum() >= 100 * degrees.sum()
    is_dense = degrees.sum() >= 10 * np.count_nonzero(degrees)
    state_dict[f"{prefix}walk_length"] = torch.tensor(3 if has_hubs or is_dense else 8)
    state_dict[f"{prefix}scorer_index"] = torch.tensor(0)
