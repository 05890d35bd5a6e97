"""Goal-conditioned environments: `achieved_goal`, `desired_goal` and `compute_reward`."""
