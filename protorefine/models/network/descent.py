"""Gradient descent with JAX. All randomness comes from the agent's own generator."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import optax

from protorefine.models.network.device import one_core
from protorefine.models.network.model import Networks

CHUNK = 50  # steps in one compiled call, between which Ctrl-C is heard


@dataclass(frozen=True)
class Schedule:
    """Of one fit. Each goes on from the weights of the fit before."""

    steps: int
    rate: float
    weight_decay: float = 0.05


def new_networks(members: int, sizes: list[int], rng: np.random.Generator) -> Networks:
    weights = [
        rng.normal(0, fan_in**-0.5, (members, fan_in, out)) for fan_in, out in pairwise(sizes)
    ]
    weights[-1] *= 0.1
    biases = tuple(np.zeros((members, 1, out)) for out in sizes[1:])
    return jax.tree.map(
        np.float32, Networks(tuple(weights), biases, np.zeros((members, sizes[0], sizes[-1])))
    )


def trained(
    networks: Networks, loss: Callable[..., Any], batches: Callable[[], Any], schedule: Schedule
) -> Networks:
    """AdamW, with a rate that rises for a tenth of the steps and then falls to nothing."""
    progress = np.linspace(0, 1, schedule.steps, dtype=np.float32)
    rates = schedule.rate * np.minimum(10 * progress, 1.02 - progress)
    with jax.default_device(one_core()):
        state = networks, optax.adamw(1.0).init(networks)
        for chunk in rates.reshape(-1, CHUNK):
            state = _descend(loss, schedule.weight_decay, state, chunk, batches())
            jax.block_until_ready(state)
    return jax.tree.map(np.array, state[0])


@functools.partial(jax.jit, static_argnums=0)
def _descend(loss: Callable[..., Any], decay: float, state: Any, rates: Any, batches: Any) -> Any:
    def step(state: Any, given: Any) -> tuple[Any, None]:
        (networks, moments), (rate, batch) = state, given
        slopes = jax.grad(loss)(networks, *batch)
        changes, moments = optax.adamw(rate, b2=0.99, weight_decay=decay).update(
            slopes, moments, networks
        )
        return (optax.apply_updates(networks, changes), moments), None

    return jax.lax.scan(step, state, (rates, batches))[0]
