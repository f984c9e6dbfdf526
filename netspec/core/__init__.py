"""What every other package stands on: errors, the registry, checked arguments and their record."""
