"""Profiles, the comparison of defences, and the choice of settings."""
