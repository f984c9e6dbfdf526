"""Pickles and clones of a `Serializable`. docs/architecture.md has the idea, and each module's job."""
