"""The adaptive policy. `docs/policies.md` explains it."""
