"""Models without gradient training: counts and rules."""
