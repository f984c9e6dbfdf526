"""A traced program as C source."""
