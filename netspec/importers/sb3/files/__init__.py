"""Opens a file of stable-baselines3's, and reads it into a `Saved`.

`containers` tells which of the two kinds of file it is, however it was packed or unpacked.
`model_zip` reads what `model.save` wrote, and `policy_file` what `policy.save` wrote.
"""

from netspec.importers.sb3.files.containers import locate, read_saved

__all__ = ["locate", "read_saved"]
