"""The place for four worlds that are written only after the verdict rule is frozen.

No rule may be tuned on them: once one has been, they join the other worlds. Add each to `HELD_OUT`, as a
`SmallWorld`, or as a `World` with a `rate` that gives it enough runs. The benchmark then computes their
truths, runs them and reports them apart.
"""

HELD_OUT = ()
