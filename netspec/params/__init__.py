"""The flat vector: its layout, its storage, and the interface to it."""
