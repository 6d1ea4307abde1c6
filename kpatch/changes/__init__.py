"""One module for each kind of change, behind the interface in `interface`."""
