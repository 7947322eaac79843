"""Upper bounds on the gap, for every policy, time-varying or not. docs/proofs.md has the proofs."""
