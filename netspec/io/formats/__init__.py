"""The readers of saved files and checkpoints of formats 1 and 2. Those hold models, but no other attributes."""
