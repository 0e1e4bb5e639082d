"""`milrun.convert`: the search for a conversion that passes, and its script."""
