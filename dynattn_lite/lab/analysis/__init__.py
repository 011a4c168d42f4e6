"""Checks, claims and targets, as pure functions of records."""
