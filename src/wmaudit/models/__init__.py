"""Models, as the planner audit sees them: scorers of plans."""
