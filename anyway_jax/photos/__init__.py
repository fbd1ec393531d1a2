"""Sorting a user's own images from a few labels."""
