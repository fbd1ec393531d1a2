"""Flax Linen modules that turn images into features."""
