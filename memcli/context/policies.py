"""The built-in policies, and finding one by name."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from memcli.context import rules
from memcli.context.compaction import Bursts, Policy, Rule
from memcli.context.digest import DigestRule, overwrites_a_read
from memcli.context.digest.weights import TUNING
from memcli.errors import InvalidError
from memcli.steps import Step

PolicySpec = str | Policy | Callable[[list[Step]], Iterable[Step]] | Callable[[], Policy]


def adaptive() -> Policy:
    """Append until the budget is hit, then keep the story, and what the next calls may use."""
    bursts = Bursts(TUNING.fill, newest_share=0.6, outdates=overwrites_a_read)
    why = "other steps mattered more"
    return Policy("adaptive", DigestRule, why, only_when_full=True, bursts=bursts)


def no_pruning() -> Policy:
    """Keep everything, and raise an error if the budget is too small."""
    return Policy("no_pruning", None, "nothing is dropped", only_when_full=True)


def trim() -> Policy:
    """Keep the newest steps that fit."""
    why = "newer steps filled the budget"
    return Policy("trim", lambda: rules.trim, why, only_when_full=True)


def window() -> Policy:
    """Append until the budget is hit, then keep the newest steps that fit 70% of the room."""
    why, bursts = "newer steps filled the budget", Bursts(fill=0.7, newest_share=0.6)
    return Policy("window", lambda: rules.window, why, only_when_full=True, bursts=bursts)


def mask() -> Policy:
    """Replace results before the last ten with a placeholder, so that more calls stay listed."""
    why = "newer steps filled the budget"
    return Policy("mask", rules.Mask, why)


def recorded() -> Policy:
    """Keep what the traced agent had: its last summary, what it kept, and the steps since."""
    return _rule("recorded", rules.as_recorded, "newer steps filled the budget")


def keep_last_n_steps(n: int) -> Policy:
    """Keep the system prompt, the tasks, and the last `n` other steps."""
    return _rule(
        "keep_last_n_steps", rules.keep_last, f"it is not among the last {n} that fit", n=n
    )


def prune_old_observations(keep_last_n: int = 3, max_length: int = 100) -> Policy:
    """Keep every step, but cut results before the last `keep_last_n` to `max_length`."""
    return _rule(
        "prune_old_observations",
        rules.prune_observations,
        "newer steps filled the budget",
        keep_last_n=keep_last_n,
        max_length=max_length,
    )


def episodic(prefix: int = 100, lookback: int = 100) -> Policy:
    """Keep the first `prefix` and last `lookback` steps, around one marker."""
    why = "it lies between the first and last steps that fit"
    return _rule("episodic", rules.episodic, why, prefix=prefix, lookback=lookback)


FACTORIES: dict[str, Callable[..., Policy]] = {
    factory.__name__: factory
    for factory in (
        *(adaptive, no_pruning, trim, window, mask, recorded),
        *(keep_last_n_steps, prune_old_observations, episodic),
    )
}


def _rule(name: str, rule: Callable[..., None], why_dropped: str, **parameters: int) -> Policy:
    for key, value in parameters.items():
        if type(value) is not int or value < 0:
            raise InvalidError(f"{name}: {key} must be a whole number from 0 up, not {value!r}.")
    given = ",".join(f"{key}={value}" for key, value in parameters.items())
    bound: Rule = partial(rule, **parameters)
    return Policy(f"{name}:{given}" if given else name, lambda: bound, why_dropped)


def resolve(spec: PolicySpec) -> Policy:
    """Return the policy for a name, as in `name:1,key=2` or `module:function`, or a function."""
    if isinstance(spec, Policy):
        return spec
    if isinstance(spec, str):
        return _from_text(spec.strip())
    if not callable(spec):
        raise InvalidError(f"{spec!r} is not a policy. Give a name, or a function of steps.")
    name = getattr(spec, "__name__", type(spec).__name__)
    if FACTORIES.get(name) is spec:
        return _from_text(name)
    function: Any = spec
    rule = partial(rules.apply_function, function=function, name=name)
    return Policy(name, lambda: rule, f"{name} left it out, or it did not fit", identity=id(spec))


def _from_text(text: str) -> Policy:
    name, _, rest = re.sub(r"\((.*)\)$", r":\1", text).partition(":")
    factory = FACTORIES.get(name.lower().replace("-", "_"))
    if factory is None and rest.isidentifier():
        return _from_module(name, rest)
    if factory is None:
        known = ", ".join(FACTORIES)
        raise InvalidError(f"{name!r} is not a policy. Use module:function, or one of: {known}.")
    given = [item.rpartition("=") for item in re.split("[,:]", rest) if item.strip()]
    try:
        named = {key.strip(): int(value) for key, _, value in given if key}
        return factory(*(int(value) for key, _, value in given if not key), **named)
    except (TypeError, ValueError) as error:
        if isinstance(error, InvalidError):
            raise
        usage = ",".join(f"{key}=N" for key in inspect.signature(factory).parameters)
        raise InvalidError(f"Write {text!r} as {factory.__name__}{usage and ':'}{usage}.") from None


def _from_module(module: str, function: str) -> Policy:
    try:
        found = getattr(importlib.import_module(module), function)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise InvalidError(f"The policy {module}:{function} cannot be loaded: {error}.") from error
    return resolve(found)
