"""A policy's gain over a log's behaviour policy, on the log's own episodes, with its error."""

from typing import NamedTuple, Self

import numpy as np

from protorefine.control.evaluation import Act, simulated_returns
from protorefine.control.finite import pessimistic_successors
from protorefine.data.paths import following, time_limit
from protorefine.data.samples import Samples
from protorefine.learner.fit import Fit
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import Model, WorldModel

_ROLLOUTS, _STEPS = (64, 512), 10_000  # Short episodes get more rollouts, up to this many steps.
_MAX_LENGTH, _NEGLIGIBLE = 500, 0.03  # Episodes also end where the discount has fallen this low.
_FEW_STARTS = 4  # With no more episodes than this, any logged state serves as a start.


class Episodes(NamedTuple):
    """Logged episodes, on whose first states policies are compared."""

    starts: np.ndarray  # (n, d) observations
    rows: np.ndarray  # (length, n) the sample at each step, or -1 after the last
    returns: np.ndarray | None  # (n,) real discounted returns, if the log's steps are in order
    independent: float  # how many of the n share no step

    @classmethod
    def of(cls, samples: Samples, gamma: float, rng: np.random.Generator) -> Self:
        rows, few = np.arange(len(samples)), samples.starts.sum() <= _FEW_STARTS
        # A log says nothing of what would come long after its episodes were cut off.
        length = min(time_limit(samples) or _MAX_LENGTH, _MAX_LENGTH)
        length = int((gamma ** np.arange(length) >= _NEGLIGIBLE).sum())
        length = min(length, len(samples) // (3 * max(samples.starts.sum(), 1))) if few else length
        first = rng.permutation(rows[samples.starts | few])[: 4 * _ROLLOUTS[1]]
        ahead, paths = np.append(following(samples), -1), np.tile(first, (length, 1))
        for time in range(1, length):
            paths[time] = ahead[paths[time - 1]]
        whole = (paths[-1] >= 0) | samples.terminated[paths.max(axis=0)]
        ordered = 2 * whole.sum() > len(first)
        usable = np.flatnonzero(whole | ~ordered)
        paths = paths[:, np.resize(usable, np.clip(_STEPS // length, *_ROLLOUTS))]
        returns = gamma ** np.arange(length) @ (samples.rewards[paths] * (paths >= 0))
        independent = len(np.unique(paths[paths >= 0])) / (paths >= 0).sum(axis=0).mean()
        return cls(samples.observations[paths[0]], paths, returns if ordered else None, independent)

    def imagined(self, judge: Model, fit: Fit, act: Act | None, seed: int = 0) -> np.ndarray:
        """(n,) returns in that model. On counts, None stands for the behaviour policy."""
        objective, length = fit.plan.objective, len(self.rows)
        if isinstance(judge, WorldModel):
            assert act is not None
            rng = np.random.default_rng(seed)
            return simulated_returns(judge, objective, act, self.starts, length, rng)[0]
        assert isinstance(judge, CountModel)
        seen, policy = judge.seen.observations, judge.visits + 1e-9 * judge.allowed
        if act is not None:
            policy = np.eye(len(judge.actions))[judge.actions.cells(act(seen, None))]
        policy = policy / policy.sum(axis=1, keepdims=True)
        chain = pessimistic_successors(judge, objective, fit.config).under(policy)
        values = np.zeros(len(seen))
        for _ in range(length):
            values = chain.backup(values, objective.gamma)
        return values[judge.seen.locate(self.starts)]

    def gain(self, halves: np.ndarray, whole: np.ndarray, memory: bool) -> tuple[float, float]:
        """The gain and its standard error, from imagined returns of the policy and the behaviour.

        `halves` is (h, 2, n), from models of halves of the log, and `whole` is (2, n). `memory`
        says that the behaviour policy cannot be imitated.
        """
        # The halves' gain is too low, as they lack samples, and the whole log's is too high, as its
        # plan is judged on the samples that it was made from. The truth is taken to lie between.
        low, high = np.subtract(*halves.mean(axis=2).T), np.subtract(*whole.mean(axis=1))
        policy, behaviour = (halves.mean(axis=0) + whole) / 2
        # A half errs from the whole about as much as the whole errs from the truth.
        errors = [low.std(ddof=1), (high - low.mean()) / 2]
        if self.returns is not None:
            # The model may miss the policy's return by as much as it misses the log's real one.
            errors.append((whole[1] - self.returns).mean())
            behaviour = self.returns if memory else behaviour
        errors.append((policy - behaviour).std() / np.sqrt(max(self.independent - 1, 1)))
        return float((policy - behaviour).mean()), float(np.linalg.norm(errors))
