"""A session as a log: its events, the fold of events into steps, the rolling window. No I/O."""
