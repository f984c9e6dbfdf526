"""Saved files, checkpoints and export. Their public names are at the top: `netspec.save` and so on."""
