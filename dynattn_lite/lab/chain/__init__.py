"""Executing chapters, and publishing them."""
