"""Clustering on plain arrays."""
