"""What rendered modules import. It needs only the standard library, so that a diff can add it to a package."""
