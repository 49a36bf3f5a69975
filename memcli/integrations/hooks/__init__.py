"""The hook that gives Claude Code and Codex a brief after each compaction, and its set-up."""
