"""memcli: see what an agent asked of others, what it remembers, and what forgetting costs it."""

__version__ = "0.1.0"
