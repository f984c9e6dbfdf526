"""A traced program as machine code in this process."""
