"""Host-to-device transfers of ids. Neither the copy nor reading them back synchronizes."""

import torch
from torch import Tensor


def move_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`, for reading only."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    # A copy from unpinned memory may wait for the GPU.
    device_tensor = tensor.contiguous().pin_memory().to(device, non_blocking=True)
    vars(device_tensor)["host_tensor"] = tensor
    return device_tensor


def move_to_host(tensor: Tensor) -> Tensor:
    """`tensor` on the CPU, without a copy if it came from `move_to_device`."""
    return tensor.host_tensor if hasattr(tensor, "host_tensor") else tensor.cpu()
