"""Which model a run of the Agents SDK calls, and in which service tier."""

from __future__ import annotations

import inspect
from typing import Any

from agents import Agent, MultiProvider, OpenAIProvider, RunConfig
from agents.models import get_default_model


def calling_config() -> RunConfig | None:
    """Return the `RunConfig` of the run that is calling us.

    The SDK passes it to no session, filter or hook, so it is taken from the SDK's calling frames.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("agents."):
            for value in frame.f_locals.values():
                if isinstance(value, RunConfig):
                    return value
    return None


def model_of(agent: Agent[Any] | None, config: RunConfig | None) -> dict[str, Any]:
    """Return the `model` and `service_tier` of an agent's request, where they are known.

    A run's settings override the agent's, so without them nothing is known.
    """
    if agent is None or config is None:
        return {}
    model = config.model or agent.model
    if model is None and type(config.model_provider) in (MultiProvider, OpenAIProvider):
        model = get_default_model()
    name = getattr(model, "model", model)
    arguments = agent.model_settings.resolve(config.model_settings).extra_args or {}
    return {
        "model": name if isinstance(name, str) else None,
        "service_tier": arguments.get("service_tier"),
    }
