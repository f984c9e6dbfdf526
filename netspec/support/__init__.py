"""Small tools with no model in them: arrays of any framework, paths, forks, seeds, progress."""
