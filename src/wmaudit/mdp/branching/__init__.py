"""Branch and bound over stationary policies. docs/bounds.md has the proofs."""
