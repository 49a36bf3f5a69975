"""What can be learned from a session. Nothing here does I/O."""
