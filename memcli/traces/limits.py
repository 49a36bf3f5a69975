"""How much a trace may hold. Past a limit the whole file is refused, before memory runs out."""

from memcli.log.sizes import MB as MB

RECORDS = 2_000_000
STEPS = 250_000
SESSIONS = 20_000
SESSION_STEPS = 150_000
SESSION_SIZE = 256 * MB
"""The sum of the sizes of a session's steps. `log/sizes.py` limits each of those."""
LINE_SIZE = 128 * MB
DOCUMENT_SIZE = 256 * MB
NESTING = 200
UNPACKED_SIZE = 4096 * MB
UNPACKED_RATIO = 200
"""How many times its own size a packed file may unpack to, beyond `UNPACKED_ALLOWANCE`."""
UNPACKED_ALLOWANCE = 64 * MB
BAD_LINES = 100_000
BAD_ELEMENTS = 100
"""Broken elements in one list. Finding the line of each costs a pass over the document."""
BLANK_LINES = 1_000_000
"""Blank lines in a row."""
