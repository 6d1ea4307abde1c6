"""aiter's tuned tables: CSV files in which it looks up the kernel and the tiles for a shape."""
