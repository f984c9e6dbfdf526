"""The readers of formats 1 and 2. Those hold an object's models, but not its other attributes."""
