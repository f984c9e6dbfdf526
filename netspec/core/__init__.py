"""What every other package stands on: errors, arguments, specs, pickling and the flat vector."""
