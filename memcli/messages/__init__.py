"""Providers' messages, calls, results and token counts, to steps and back. It does no I/O."""
