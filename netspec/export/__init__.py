"""Models in forms that run without netspec. Their public names are at the top: `netspec.export_saved_model`."""
