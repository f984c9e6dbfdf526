"""`Serializable`, and how one is pickled, deep-copied and cloned.

An object's attributes go through the caller's own pickler, as any Python object's do. A leaf that
does not pickle, such as a lock or a closure, is exchanged for a stand-in. When the pickle is
loaded, the constructor runs again, and the stand-in takes the lock that this run has made.

These modules share a few words:

- A *model* is any object with state beyond its arguments: a policy, an optimizer, a user's agent.
- A *description* is nothing but its arguments: a space, a layer, a distribution.
- A *part* of a model is another model that its constructor made. The first model is its *maker*.
- A *turn* says when a constructor makes a part, such as "in its second `MLP(...)`".
- *Internals* are the attributes that netspec's own code sets. They are never stored.
- A *holder* is any object that holds others: a list, a dict, an instance, a closure.
- A *key path* leads from an object to something that it holds, as in `critics[1]/target`. Each of
  its steps is a *label*, and where it ends is a *place*.
- An object *travels* if it goes into the pickle itself, and *arrives* when that pickle is loaded.
- A *record* is what a pickle holds of one model: its arguments, state and attributes.
- A *reduction* is what `__reduce__` returns: a recipe from which pickle makes an object again.
- A *leaf* is an object that cannot be taken apart for a pickle, such as a lock or a closure.
  (`core.nests.leaves` uses the word more widely, for any object in nested lists and dicts.)
- A *stand-in* is pickled in place of a leaf or its holder, and arrives as that object's copy.
- An object's *counterpart* is what another run of the same constructor leaves at the same place.
- A *tie* is an object that a constructor handed to something whose copies drop it, such as the loss
  that it gave to an optimizer. Only another run of the constructor can hand it over again.
- A *tag* is a list that all mentions of one model in a pickle share. It holds the model once that
  exists, so that a part's own record and its maker's constructor end up with the same object.
- A model's *notes*, its `Origin`, say what its constructor left. They include a *fingerprint* of
  each value: its class, size and checksum.
- A *resource* belongs to the running program: a lock, a file, an environment, a function.
- *Bulk* is a long collection of plain data, such as a replay memory. Most walks do not enter it.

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
