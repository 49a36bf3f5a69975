"""Memory for a smolagents `ToolCallingAgent` or `CodeAgent`."""

from memcli.integrations.smolagents.agent import attach

__all__ = ["attach"]
