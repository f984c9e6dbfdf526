"""Other libraries' files, and the one pickle reader, which runs nothing. Their public names are in `netspec.legacy`."""
