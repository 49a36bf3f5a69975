"""The full-screen browser. Only `memcli browse` imports it, and with it Textual."""
