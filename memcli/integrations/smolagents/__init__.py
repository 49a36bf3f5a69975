"""Memory for a smolagents `ToolCallingAgent` or `CodeAgent`."""

from memcli.integrations.smolagents.attaching import attach

__all__ = ["attach"]
