"""Code that is compiled to machine code. Every routine takes two addresses and returns a status."""
