"""The largest inversion between two known MDPs. docs/proofs.md proves the bounds."""
