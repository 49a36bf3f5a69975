"""Providers' message shapes to steps and back, for readers and adapters alike. No I/O."""
