"""The devices on which our kernels beat PyTorch's."""

import torch


def is_served(device: torch.device, simulate: bool) -> bool:
    """Whether it is a Hopper card, or the CPU standing in for one."""
    if device.type == "cuda":
        return torch.version.hip is None and torch.cuda.get_device_capability(device) == (9, 0)
    return simulate and device.type == "cpu"
