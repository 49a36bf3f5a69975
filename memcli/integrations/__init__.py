"""memcli inside other programs. Each module imports its framework, and nothing else does."""
