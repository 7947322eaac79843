"""The planner audit."""
