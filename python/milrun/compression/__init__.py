"""`milrun.compress`."""
