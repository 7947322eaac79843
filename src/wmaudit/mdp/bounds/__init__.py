"""Upper bounds on the gap, for every policy, time-varying or not. docs/bounds.md has the proofs."""
