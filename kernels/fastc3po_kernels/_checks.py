"""Argument checks. They read no tensor's contents, so they never wait for the device."""

from torch import Tensor, dtype


def check_tensors(axes: tuple[str, ...], **arguments: tuple[Tensor, dtype]) -> None:
    """Require non-empty tensors of the paired dtypes, with one shape of `axes`, on one device."""
    first_name, (first, _) = next(iter(arguments.items()))
    for name, (tensor, expected) in arguments.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}")
        if tensor.dtype != expected:
            raise TypeError(f"{name} must have dtype {expected}, got {tensor.dtype}")
        if tensor.ndim != len(axes) or tensor.numel() == 0:
            raise ValueError(
                f"{name} must have a non-empty shape [{', '.join(axes)}], got {list(tensor.shape)}"
            )
        if tensor.shape != first.shape:
            raise ValueError(
                f"{name} has shape {list(tensor.shape)}, but {first_name} has {list(first.shape)}"
            )
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device}, but {first_name} is on {first.device}")
