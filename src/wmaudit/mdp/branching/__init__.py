"""Branch and bound over stationary policies. docs/proofs.md has the proofs."""
