"""Goal-conditioned tasks, as a wrapper around any world model."""
