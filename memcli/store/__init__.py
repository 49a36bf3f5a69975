"""All of memcli's SQL."""
