"""The discounted returns of a planned policy, as users see them.

The planner's own critic serves to choose actions, so it holds penalties and the effects of rollout
noise. Here the finished policy is evaluated again, in the model alone. An action that the samples
say nothing about has the value -inf, which `argmax` and `max` pass over.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from protorefine.config import Values
from protorefine.control.coverage import outside_range
from protorefine.control.evaluation import NEGLIGIBLE, chain_values
from protorefine.control.lookahead import Lookahead
from protorefine.control.plan import Plan
from protorefine.control.policy import Features, Lookup
from protorefine.maths.linear.least_squares import lambda_returns, solve_ridge
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.models.counts.model import CountModel
from protorefine.models.pessimism import Objective
from protorefine.models.world_model import WorldModel

# Weights use this in place of -inf, which times a feature of 0 would give NaN.
UNKNOWN_WEIGHT = float(np.finfo(np.float32).min)

_GAP = 1e-7  # Of the largest possible value. It keeps actions in order whose values would tie.
_MAX_ITERATIONS = 300
_CHECKED = 128  # The depth of backups and the scale of advantages are fitted on this many states.


class _Critic(NamedTuple):
    weights: np.ndarray  # (K,)
    states: np.ndarray  # (n, D) where the longest rollouts started
    returns: np.ndarray  # (n,) of those rollouts


@dataclass(frozen=True)
class RolloutValues:
    """Values in a world model: a second critic on the policy's features, and backups from it."""

    plan: Plan
    model: WorldModel
    config: Values

    @property
    def value_weights(self) -> np.ndarray:
        return self._critic.weights

    @cached_property
    def action_weights(self) -> np.ndarray:
        """(K, A) the critic plus the actor's advantages, scaled to the true ones by least squares.

        No other linear change leaves the order of the actions as it is in every state.
        """
        policy, states = self.plan.policy, self._critic.states
        actor, q_values = policy.outputs_in(self.model)(states)[:, 1:], self._backups(states, None)
        known = np.isfinite(q_values)
        own, true = (_centred(part, known) for part in (actor, q_values))
        slope = max((own * true).sum() / ((own**2).sum() or 1.0), self.config.min_slope)
        weights = self.value_weights[:, None] + slope * policy.weights[:, 1:]
        weights[:, self.model.support.untried] = UNKNOWN_WEIGHT * policy.constant[:, None]
        return weights

    def q_values(
        self, observations: np.ndarray, actions: np.ndarray | None, depth: int | None = None
    ) -> np.ndarray:
        """(n, A) for the grid's actions, or (n, 1) for each observation's own."""
        return self._backups(self.model.normaliser(observations), actions, depth)

    def at(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The policy's (n, k) actions and (n,) values at the model's states."""
        actions, objective = self._act(states)[1], self.plan.objective
        found = self._lookahead(self._depth).n_step_returns(states, actions[:, None])[-1, :, 0]
        return actions, found.clip(objective.low, objective.high)

    def _backups(
        self, states: np.ndarray, actions: np.ndarray | None, depth: int | None = None
    ) -> np.ndarray:
        model, grid, objective = self.model, self.plan.policy.actions.grid, self.plan.objective
        first = grid[None].repeat(len(states), axis=0) if actions is None else actions[:, None]
        found = self._lookahead(depth or self._depth).n_step_returns(states, first)[-1]
        if model.actions.continuous:
            unknown = outside_range(first, model.action_limits, self.config).any(axis=2)
        else:
            cells = first[..., 0].astype(int)
            unknown = np.take_along_axis(model.support.unsupported(states), cells, axis=1)
        return np.where(unknown, -np.inf, found.clip(objective.low, objective.high))

    def _lookahead(self, depth: int) -> Lookahead:
        """With this critic in place of the planner's, and no termination penalty."""
        policy, objective = self.plan.policy, self.plan.objective
        weights = np.column_stack([self.value_weights, policy.weights[:, 1:]])
        plan = Plan(policy._replace(weights=weights), objective._replace(termination_penalty=0.0))
        return Lookahead(plan, self.model, depth)

    @cached_property
    def _depth(self) -> int:
        """The number of mean steps before the critic that best predicts the rollouts' returns.

        Mean steps resolve sharp changes that the features blur, but they miss what noise costs.
        """
        _, states, returns = self._critic
        actions = self._act(states)[1][:, None]
        most = min(self.config.depth, self.config.max_imagined // len(self.model.actions))
        found = self._lookahead(max(most, 1)).n_step_returns(states, actions)
        return 1 + int(((found[..., 0] - returns) ** 2).mean(axis=1).argmin())

    @cached_property
    def _critic(self) -> _Critic:
        """Fitted value iteration on multi-step returns, w = argmin Σ (G + D V(x_T) - φ·w)².

        G is the return from a state to the end x_T of its rollout, and D is the discount there.
        States count by their probability of being reached. The fixed point is that of LSTD(1),
        except that V(x_T) is clipped to what the rewards allow, so that it cannot diverge.
        """
        objective, states = self.plan.objective, self._starts()
        visited, last, rewards, discounts = self._roll_out(states)
        times = np.concatenate([np.full(len(phi), time) for time, phi in visited.items()])
        paths = np.concatenate([np.arange(len(phi)) for phi in visited.values()])
        returns = lambda_returns(rewards, discounts, 0 * rewards, 1.0)[times, paths]
        tails = np.cumprod(discounts[::-1], axis=0)[::-1][times, paths]
        continuation = np.vstack([np.ones(len(states)), discounts / (objective.gamma or 1.0)])
        shares = np.cumprod(continuation[: times[-1] + 1].clip(0, 1), axis=0)[times, paths]
        shares *= times.clip(1)  # A state also stands for those skipped after it.

        phi = np.vstack(list(visited.values()))
        weighted, moments = phi * (shares / shares.sum())[:, None], np.zeros(last.shape)
        np.add.at(moments, paths, weighted * tails[:, None])
        # Values are fitted around the mean one, so that the ridge does not pull them toward 0.
        level = shares @ returns / (shares @ (1 - tails))
        targets = np.column_stack([weighted.T @ (returns - (1 - tails) * level), moments.T])
        solved = solve_ridge(weighted.T @ phi, targets, self.config.ridge)
        own, mixing, ends = solved[:, 0], np.ascontiguousarray(solved[:, 1:]), np.zeros(len(last))
        for _ in range(_MAX_ITERATIONS):
            before, weights = ends, own + mixing @ ends
            ends = (last @ weights).clip(objective.low - level, objective.high - level)
            if np.abs(ends - before).max() < NEGLIGIBLE * objective.scale:
                break
        whole = (returns + tails * (ends + level)[paths])[: len(states)]
        weights = weights + level * self.plan.policy.constant
        return _Critic(weights, states[:_CHECKED], whole[:_CHECKED])

    def _starts(self) -> np.ndarray:
        """Samples, and the prototypes, so that there is a rollout from where each feature peaks."""
        model, rng = self.model, np.random.default_rng(0)
        seen = model.support.states
        prototypes = [model.normaliser(layer) for layer in self.plan.policy.prototypes]
        count = int(np.clip(len(seen) // self.config.samples_per_rollout, *self.config.rollouts))
        return rng.permutation(np.vstack([rng.choice(seen, count), *prototypes]))

    def _roll_out(
        self, states: np.ndarray
    ) -> tuple[dict[int, np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """Features at the times 0, 1, 2, 4, ... and at the ends, then (T, n) rewards and discounts.

        Many short rollouts tell states apart, and a few long ones fix the level of the values. So
        their number falls like 1/t. One that has ended has rewards of 0 and discounts of 1.
        """
        gamma, rng = self.plan.objective.gamma, np.random.default_rng(1)
        (least, most), count = self.config.length, len(states)
        length = int(np.clip(self.config.horizons / (1 - gamma), max(least, 1), most))
        rewards, discounts = np.zeros((length, count)), np.ones((length, count))
        visited, (phi, actions) = {}, self._act(states)
        last = phi.copy()
        for time in range(length):
            going = slice(1 + count * least // (time + 1))
            if time.bit_count() <= 1:
                visited[time] = phi[going]
            states, paid, continuation, _ = self.model.step(states[going], actions[going], rng)
            rewards[time, going], discounts[time, going] = paid, gamma * continuation
            phi, actions = self._act(states)
            last[going] = phi
        return visited, last, rewards, discounts

    def _act(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The policy's features and actions at the model's states."""
        policy, model = self.plan.policy, self.model
        assert isinstance(policy.basis, Features)
        phi = (
            policy.basis(states)
            if self._same_states
            else policy.features(model.observations(states))
        )
        return phi, policy.choose(phi @ policy.weights, model.support.allowed(states))

    @cached_property
    def _same_states(self) -> bool:
        return self.plan.policy.normaliser.matches(self.model.normaliser)


@dataclass(frozen=True)
class CountedValues:
    """Values on counts, which are exact in the model."""

    plan: Plan
    model: CountModel
    config: Values

    @cached_property
    def chosen(self) -> np.ndarray:
        """(S, k) the policy's action in each of the model's states."""
        return self.plan.policy.act(self.model.seen.observations, self.model.allowed)

    @property
    def state_values(self) -> np.ndarray:
        """(S,). A state in which no action was ever tried is valued like those that lead to it."""
        return self._solved[0]

    @property
    def mdp(self) -> FiniteMDP:
        """The model, with untried actions forbidden in each state where some action was tried."""
        model, pairs = self.model, self.model.all_successors
        tried = model.allowed & (model.visits > 0)
        allowed = np.where(tried.any(axis=1, keepdims=True), tried, model.allowed)
        guesses = pairs.novelty * self.state_values.repeat(len(model.actions))
        return pairs._replace(rewards=pairs.rewards + guesses).mdp(
            allowed, self.plan.objective.gamma
        )

    @property
    def value_weights(self) -> np.ndarray:
        return self.state_values[self._prototypes]

    @property
    def action_weights(self) -> np.ndarray:
        return np.where(np.isfinite(self._table), self._table, UNKNOWN_WEIGHT)

    def q_values(
        self, observations: np.ndarray, actions: np.ndarray | None, depth: int | None = None
    ) -> np.ndarray:
        """As `RolloutValues.q_values`. An unseen observation is read as the nearest one seen."""
        basis = self.plan.policy.basis
        assert isinstance(basis, Lookup)
        q_values = self._table[basis(observations)]
        if actions is None:
            return q_values
        return np.take_along_axis(q_values, self.model.actions.cells(actions)[:, None], axis=1)

    @cached_property
    def _solved(self) -> tuple[np.ndarray, np.ndarray]:
        chain = self.model.successors(self.model.seen.observations, self.chosen)
        return chain_values(chain, self.plan.objective)

    @cached_property
    def _prototypes(self) -> np.ndarray:
        return self.model.seen.locate(self.plan.policy.prototypes[0])

    @cached_property
    def _table(self) -> np.ndarray:
        """(K, A) for each feature's class of states."""
        (values, gaps), objective, model = self._solved, self.plan.objective, self.model
        pairs, scores = model.all_successors, self.plan.policy.weights[:, 1:]
        q_values, ahead = (
            part.backup(x, objective.gamma).reshape(model.visits.shape)[self._prototypes]
            for part, x in ((pairs, values), (pairs._replace(rewards=0 * pairs.rewards), gaps))
        )
        # The chosen action keeps its estimate if it was tried at all, or `argmax` would miss it.
        guessed = (ahead > self.config.max_single_gap) & (scores < scores.max(axis=1)[:, None])
        unknown = (model.visits[self._prototypes] == 0) | guessed
        return in_order_of(scores, np.where(unknown, -np.inf, q_values), objective)


def in_order_of(scores: np.ndarray, q_values: np.ndarray, objective: Objective) -> np.ndarray:
    """(n, A) values, changed where needed so that they rank the actions as the scores do.

    The first action keeps its value, and no other may pass it. Among the rest this is isotonic
    regression in the maximum norm. Values of -inf stay so.
    """
    order = np.argsort(-scores, axis=1, kind="stable")
    ranked = np.take_along_axis(np.where(np.isfinite(q_values), q_values, np.nan), order, axis=1)
    gap = _GAP * (max(-objective.low, objective.high) or objective.scale)
    steps = gap * np.arange(scores.shape[1])
    first, rest = np.split(ranked + steps, [1], axis=1)
    rest = np.where(rest > first, first, rest)
    lower, upper = np.fmin.accumulate(rest, 1), np.fmax.accumulate(rest[:, ::-1], 1)[:, ::-1]
    fitted = np.hstack([first, (lower + upper) / 2]) - steps
    fitted = np.take_along_axis(fitted, order.argsort(axis=1), axis=1)
    return np.where(np.isfinite(q_values), fitted, -np.inf)


def _centred(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each row less the mean of its known entries, and 0 for the others."""
    means = np.where(known, values, 0).sum(axis=1) / known.sum(axis=1).clip(1)
    return np.where(known, values - means[:, None], 0)
