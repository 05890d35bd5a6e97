"""What the agent is compared with: Stable-Baselines3 and its kin, chance, and a user's rule."""
