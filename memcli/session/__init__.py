"""The inner interface: joins the store to the pure parts, for commands and adapters."""
