"""`Serializable`, and how one is pickled, deep-copied and cloned.

An object's attributes go through the caller's own pickler, as any Python object's do. A leaf that
does not pickle, such as a lock or a closure, is exchanged for a stand-in. When the pickle is
loaded, the constructor runs again, and the stand-in takes the lock that this run has made.

These modules share a few words:

- A *model* is any object with state beyond its arguments: a policy, an optimizer, a user's agent.
- A *description* is nothing but its arguments: a space, a layer, a distribution.
- A *part* of a model is another model that its constructor made.
- *Internals* are the attributes that netspec's own code sets. They are never stored.
- A *key path* leads from an object to something that it holds, as in `critics[1]/target`.

| Step                        | Modules                                                       |
|-----------------------------|---------------------------------------------------------------|
| The base classes            | `serializable`, `stateful`, `descriptions`                    |
| Looking into any object     | `attributes`, `contents`, `key_paths`, `resources`            |
| While a constructor runs    | `construction`, then `notes`, `origins` and `fingerprints`    |
| Writing a pickle            | `records`, `departure`, `substitution`, `leaves`, `stand_ins` |
| ... seen as pickle sees it  | `reductions`, `reach`, `arrays`, `tensorflow`                 |
| Loading a pickle            | `pickling`, `arrival`, `rerun`                                |
| A copy with other arguments | `cloning`, `overrides`, `replacing`                           |
"""
