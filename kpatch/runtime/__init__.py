"""Makes recipes live in a process and its children."""
