"""The commands, by subject. Each parses, calls and renders."""

from memcli.cli.commands import repl, sessions, tasks, traces

__all__ = ["repl", "sessions", "tasks", "traces"]
