"""Memory for a Pydantic AI agent."""

from memcli.integrations.pydantic_ai.capability import MemoryCapability

__all__ = ["MemoryCapability"]
