"""The built-in policies, for `Memory.context(policy=...)`."""

from memcli.context.policies import (
    adaptive,
    episodic,
    keep_last_n_steps,
    mask,
    no_pruning,
    prune_old_observations,
    recorded,
    trim,
    window,
)

__all__ = [
    "adaptive",
    "episodic",
    "keep_last_n_steps",
    "mask",
    "no_pruning",
    "prune_old_observations",
    "recorded",
    "trim",
    "window",
]
