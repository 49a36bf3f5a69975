"""How values look on a terminal, and as JSON."""
