"""A traced program as C source, for `export_c` and for compiled acting.

`function.write_function` makes a C function of one row in three stages:

1. `plan` decides which nodes are stored, which are fused and which are only views. It gives the
   `statements`, each of which is one nest of loops.
2. `scratch` finds when each stored array is alive, and gives it a place in one scratch array.
3. `loops` writes each statement as text, with the expressions in `math`.
   `tiles` writes a product again, for a processor with no vector unit.

`firmware` chooses the functions of a header, and `tables` holds their constants. `header` puts
them into the file that a user gets, with its first `comment` and its `selftest`.

Every value is a `float`, also an integer or a bool. In the text, `$` stands for a prefix that
`math.standalone` fills in.
"""
