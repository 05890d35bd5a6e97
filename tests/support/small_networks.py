"""Settings for networks and rollouts that suffice for toy tasks, and compile and fit quickly."""

SMALL_NETWORKS = {
    "network.dynamics.hidden": (32, 32),
    "network.dynamics.steps": 300,
    "network.planner.gradients.horizon": 8,
    "network.planner.gradients.rollouts": (64, 64),
    "network.planner.rounds": (8, 8),
}
