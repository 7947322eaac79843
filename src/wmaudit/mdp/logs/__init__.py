"""What logged transitions guarantee without a simulator. docs/proofs.md proves the bounds."""
