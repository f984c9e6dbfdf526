"""Saved files and checkpoints. Their public names are at the top: `netspec.save` and so on.

Both are one safetensors file (`container`) with a JSON record in its header (`schema`).

    saved, checkpoints          the public functions; `items` handles a checkpoint's named objects
    inventory, writing, entries from objects to a record and tensors
    locating, reading, filling  from a record and tensors to objects, new or restored in place
    kinds                       how each type of value is written and read
    stored_specs, fit           a model's spec in a file, and whether stored values suit a model
    formats                     the readers of formats 1 and 2

Opening a file runs no code from it. So the reader builds an object from its spec, or is given
one, and then restores each stored value into its *counterpart*: the object that the reader's own
run of the constructor left in that role.
"""
