"""What a call did, as far as its name, arguments and result tell. No I/O."""
