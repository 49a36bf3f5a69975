"""Memory for LangChain's `create_agent`."""

from memcli.system.extras import require

require("langchain")

from memcli.integrations.langchain.middleware import MemoryMiddleware  # noqa: E402

__all__ = ["MemoryMiddleware"]
