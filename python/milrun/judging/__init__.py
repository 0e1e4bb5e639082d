"""Verdicts: `parity`, `check` and their reports."""
