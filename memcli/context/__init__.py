"""What a model is shown of a session. Nothing here does I/O."""
