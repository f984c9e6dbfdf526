"""A model in the form that another codebase expects: a module, pure functions, or SB3's `predict`.

Each module here is imported at its first use, and only then imports its framework.
"""
