"""The REPL: the commands of the command line, as `:name`."""
