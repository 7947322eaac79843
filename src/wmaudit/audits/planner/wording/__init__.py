"""A planner audit in words: the verdict's sentence, the findings and the advice."""
