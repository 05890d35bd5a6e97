"""Our models in the forms that POT, QuantEcon and stormpy take, for tests and the benchmark."""

import os

import numpy as np
from scipy import sparse

# POT would otherwise spend seconds importing torch and starting JAX.
os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
os.environ.setdefault("POT_BACKEND_DISABLE_JAX", "1")


def pot_distance(first, second, costs):
    import ot

    return ot.emd2(first, second, costs)


def pot_backup(mdp, distances):
    """Eq. 1 as printed: one call to POT for each unordered pair and action, on the supports."""
    kernel, cuts = mdp.kernel, mdp.kernel.indptr[1:-1]
    rows = list(zip(np.split(kernel.indices, cuts), np.split(kernel.data, cuts), strict=True))
    result = np.zeros_like(distances)
    for state, other in zip(*np.tril_indices(mdp.n_states, -1), strict=True):
        for action in range(mdp.n_actions):
            sources, supply = rows[state * mdp.n_actions + action]
            targets, demand = rows[other * mdp.n_actions + action]
            moving = pot_distance(supply, demand, distances[sources[:, None], targets])
            reward_gap = abs(mdp.rewards[state, action] - mdp.rewards[other, action])
            gap = (1 - mdp.gamma) * reward_gap + mdp.gamma * moving
            result[state, other] = max(result[state, other], gap)
    return result + result.T


def quantecon_model(mdp):
    """A sparse `DiscreteDP` of the allowed state-action pairs."""
    from quantecon.markov import DiscreteDP

    kernel = sparse.csr_matrix(mdp.kernel[np.flatnonzero(mdp.allowed)])
    return DiscreteDP(mdp.rewards[mdp.allowed], kernel, mdp.gamma, *np.nonzero(mdp.allowed))


def storm_model(mdp):
    """A Storm MDP with every state initial and every action allowed."""
    from stormpy import datastructures, models

    entries = mdp.kernel.tocoo()
    builder = datastructures.SparseMatrixBuilder[float](
        *entries.shape, entries.nnz, has_custom_row_grouping=True, row_groups=mdp.n_states
    )
    groups = list(range(0, entries.shape[0], mdp.n_actions))
    builder.add_next_values(
        entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), groups
    )
    labels = models.StateLabeling(mdp.n_states)
    labels.add_label("init")
    labels.set_states("init", datastructures.BitVector(mdp.n_states, True))
    rewards = models.SparseRewardModel[float](None, mdp.rewards.ravel().tolist())
    parts = models.SparseModelComponents[float](builder.build(), labels, {"reward": rewards})
    return models.SparseMdp[float](parts)


def storm_blocks(model, tol=1e-9, signatures=False):
    """How many blocks Storm finds when it tells actions apart and keeps all rewards."""
    from stormpy import Rational, transformations

    options = transformations.BisimulationOptions()
    options.action_sensitive = options.preserve_all_rewards = True
    options.tolerance, options.prefer_signature_refinement = Rational(tol), signatures
    return transformations.perform_bisimulation(model, [], options=options).nr_states
