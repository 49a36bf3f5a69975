"""The commands, by subject. Each parses, calls and renders. Importing one registers it."""
