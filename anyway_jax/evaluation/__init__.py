"""Test protocols and their statistics."""
