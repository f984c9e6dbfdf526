"""Saved files and checkpoints. Their public names are at the top: `netspec.save` and so on."""
