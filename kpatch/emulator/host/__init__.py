"""Stand-ins for what a program expects of a machine with a GPU."""
