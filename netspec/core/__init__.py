"""What every other package stands on: errors, the registry, the record of arguments, and pickling."""
