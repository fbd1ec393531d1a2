"""Moved to `folders`."""
