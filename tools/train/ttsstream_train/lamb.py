"""The LAMB optimizer, after You et al. 2020, arXiv:1904.00962, and FastPitch's schedule for it."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.98), 1e-9, 1e-6


def scheduled_rate(learning_rate: float, step: int, warmup_steps: int) -> float:
    """Rise linearly over the warm-up, then fall with the inverse square root of the step, which counts from 1."""
    return float(learning_rate * step**-0.5 * min(1, step / max(warmup_steps, 1)) ** 1.5)


class Lamb:
    """Adam's direction, scaled so that each tensor moves by the rate times its own norm."""

    def __init__(self, parameters: Iterable[tuple[str, Tensor]]) -> None:
        self._parameters = dict(parameters)
        self.param_groups = [{"params": list(self._parameters.values())}]  # where a GradScaler looks
        self.moments = {name: tensor.new_zeros(2, *tensor.shape) for name, tensor in self._parameters.items()}

    def restore(self, moments: Mapping[str, Tensor]) -> None:
        for name, saved in moments.items():
            self.moments[name][:, : saved.shape[1]] = saved  # an embedding may have grown

    @torch.no_grad()
    def step(self, rate: float, step: int) -> None:
        """Move each tensor that has a gradient. A frozen or unused one stays as it is, and so do its moments."""
        # One call for all tensors, and no value read back, or an accelerator would wait for Python.
        moving = {name: weight.grad for name, weight in self._parameters.items() if weight.grad is not None}
        if not moving:
            return
        weights, gradients = [self._parameters[name] for name in moving], list(moving.values())
        means, squares = ([self.moments[name][order] for name in moving] for order in (0, 1))
        torch._foreach_lerp_(means, gradients, 1 - BETAS[0])
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - BETAS[1])
        spreads = torch._foreach_sqrt(torch._foreach_div(squares, 1 - BETAS[1] ** step))
        torch._foreach_add_(spreads, EPSILON)
        updates = torch._foreach_div(torch._foreach_div(means, 1 - BETAS[0] ** step), spreads)
        torch._foreach_add_(updates, weights, alpha=WEIGHT_DECAY)
        weight_norms, update_norms = (torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, updates))
        trust = torch.where((weight_norms > 0) & (update_norms > 0), weight_norms / update_norms, 1.0)
        torch._foreach_mul_(updates, (rate * trust).unbind())
        torch._foreach_sub_(weights, updates)
