"""Running a graph of layers: in order, on whole batches, or one step at a time."""
