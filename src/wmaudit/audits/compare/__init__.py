"""Several models, or one under several remedies, ranked by executed return on the same cases."""
