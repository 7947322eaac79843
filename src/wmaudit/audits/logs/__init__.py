"""What logged transitions guarantee without a simulator. docs/logs.md proves the bounds."""
