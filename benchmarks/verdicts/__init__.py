"""Planted faults and known truths, against which the planner audit's verdicts are counted."""
