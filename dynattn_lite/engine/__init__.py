"""How stock models compute attention, and how to step in."""
