"""Turns a state dict into a model, for the sources whose files hold weights by name and no graph.

An importer takes each module's weights from `tensors`, and lays them out as a `stack` of layers
with their `activations`. It joins stacks into one of the `blueprints`, from which a model is built.
"""
