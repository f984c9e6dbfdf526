"""Opens the files of other libraries, without importing those libraries or running anything.

Each source has a folder: `onnx`, `rllab`, `rsl_rl`, `sb3` (stable-baselines3, sb3-contrib and SBX)
and `pytorch`. They read pickles through `pickles`, which has no way to import or call what a file
names. `stacks` builds a model from a state dict, and `identify` tells which source a file is from.
"""
