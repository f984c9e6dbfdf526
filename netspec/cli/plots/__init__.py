"""The pictures of `netspec plot`, drawn with Matplotlib."""
