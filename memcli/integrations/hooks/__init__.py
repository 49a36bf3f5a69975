"""The hook that gives Claude Code and Codex a brief after each compaction, and its set-up."""

from memcli.errors import MemcliError


class HookError(MemcliError):
    """A client's event cannot be answered. The message quotes no transcript, so it may be saved."""
