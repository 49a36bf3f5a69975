"""Memory for LangChain's `create_agent`."""

from memcli.integrations.langchain.middleware import MemoryMiddleware

__all__ = ["MemoryMiddleware"]
