"""Whatever acts through an episode: a fixed routine, a policy, or a planner that replans."""
