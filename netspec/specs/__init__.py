"""Specs as text and files: reading, building, their schema and their limits."""
