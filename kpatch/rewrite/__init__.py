"""Source text to source text. Pure functions that never import the code they edit."""
