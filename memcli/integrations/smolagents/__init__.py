"""Memory for a smolagents `ToolCallingAgent` or `CodeAgent`."""

from memcli.system.extras import require

require("smolagents")

from memcli.integrations.smolagents.agent import attach  # noqa: E402

__all__ = ["attach"]
