"""Memory for the OpenAI Agents SDK."""

from memcli.integrations.openai_agents.session import MemorySession

__all__ = ["MemorySession"]
