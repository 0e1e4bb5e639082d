"""Judging and converting what an app does: several models in a loop, with its own code around them."""
