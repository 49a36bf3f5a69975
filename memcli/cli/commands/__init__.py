"""The commands, by subject. Each parses, calls and renders."""

from memcli.cli.commands import compare, context, repl, sessions, tasks, traces

__all__ = ["compare", "context", "repl", "sessions", "tasks", "traces"]
