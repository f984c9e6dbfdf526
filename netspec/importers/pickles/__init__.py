"""Reads a pickle as data, without importing or calling anything that it names."""
