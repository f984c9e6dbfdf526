"""Other libraries' files, and the one pickle reader, which runs nothing."""
