"""One file a subcommand, each with a click command called `command`, imported only when it is used."""
