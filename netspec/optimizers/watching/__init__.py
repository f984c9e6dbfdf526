"""Notices when a Python value that a loss reads has changed, so that the loss is traced again.

A trace keeps `settings["beta"]` as a constant, and would go on using it after the user has changed
it. So before each call of an optimizer, `traces` compares a `snapshot` of such values with the one
before, and discards its traces if they differ. To find the values, `snapshot` asks `reads` what
each function's bytecode reads, and `introspection` about the objects that it meets.
"""
