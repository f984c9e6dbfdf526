"""Reads a pickle as data, without importing or calling anything that it names.

It takes two passes, so that an importer converts only the parts of a file that it needs:

    bytes --machine--> records --reader--> plain data

1. `machine` follows the pickle's instructions, from a `streams.Stream`. Where `pickle` would import
   a name or call it, the machine only writes that down, as a `records.Global` or a `records.Call`.
2. `reader.Reader` converts records. It rebuilds containers and NumPy's `arrays` itself, and any
   other object becomes a `stand_in.StandIn`.

A format that is built on pickle subclasses `Reader`: `snapshot.Snapshot` for joblib, and
`pytorch.reader.TorchReader` for `torch.save`.
"""
