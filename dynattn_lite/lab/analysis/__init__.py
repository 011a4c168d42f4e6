"""Checks, claims and choices, as pure functions of records."""
