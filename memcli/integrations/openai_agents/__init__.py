"""Memory for the OpenAI Agents SDK."""

from memcli.system.extras import require

require("openai-agents")

from memcli.integrations.openai_agents.session import MemorySession  # noqa: E402

__all__ = ["MemorySession"]
