"""References: what a plan really earns."""
