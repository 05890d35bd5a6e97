"""The planner's tuned numbers, each with its reason. Actions are in half-ranges."""

from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class Tuning:
    # Features
    per_root: float = 5.0  # times √samples: few samples support little detail
    spacings: float = 4.0  # τ's width in gaps between prototypes: less is sharp but fragile
    width: float = 1.5  # its most, in deviations, for many dimensions where every gap is wide
    pool: float = 5.0  # candidates for each prototype: with fewer, crowded regions get more
    # Where rollouts start, besides at samples
    first_share: float = 0.3  # where episodes did, which is where returns are scored
    wide_share: float = 0.3  # evenly over the data, to find where a policy stalls
    scatter: float = 0.3  # beside the samples, which lie on thin lines
    continued: float = 0.6  # where the last ones ended, so that values do not rest on guesses
    # Rollouts. Their number grows with the samples, as early models are soon replaced.
    length: int = 16
    rollouts: tuple[int, int] = (64, 512)  # a round
    rounds: tuple[int, int] = (6, 12)
    noise: float = 0.4  # on continuous actions, so that values are learned beside the path
    epsilon: float = 0.15  # the same for finite actions
    temperature: float = 0.25  # or, where there are gradients, a softmax's, in mean advantages
    cooling: float = 0.25  # what is left of both in the end: in a good model they make it timid
    warm: int = 500  # samples before they begin to cool
    # Critic
    decay: float = 0.9  # λ
    damping: float = 0.25  # from LSTD at 0, which can be singular, to LSPE at 1, which is slow
    critic_step: float = 0.35  # less than 1 averages over rounds
    # Actor. A greedy leap on sampled values often ruins a policy.
    greedy_step: float = 0.5  # toward the advantages of finite actions
    probe: float = 0.3  # up and down a continuous action, to see past the ripples of values
    actor_step: float = 0.4  # along the gradient, for continuous ones
    settling: float = 0.0  # the power of the cooling that this step shares
    overshoot: float = 0.4  # past an action's limit, so that smooth features can hold it there
    shrink: float = 0.15  # of a step, toward 0: a saturated action has no gradient to return by
    newest: float = 1.0  # the least share of the last fit in the policy that the user gets
    # Lookahead
    lookahead: int = 10  # an early model is good for far more steps than its critic is
    reach: float = 0.5  # the most that it may move a continuous action
    # How far a half-range of action may move the state in a step, in the metric. For a stronger
    # action all of its steps and noise shrink, or rollouts would be thrown about.
    authority: float = 0.4

    def gentler(self, authority: float) -> Self:
        share = self.authority / authority if authority > self.authority else 1.0
        names = "noise", "probe", "actor_step", "reach"
        shrunk: dict[str, Any] = {name: share * getattr(self, name) for name in names}
        return replace(self, **shrunk)

    def at(self, n_samples: int) -> Self:
        share = min(max(self.warm / n_samples, self.cooling), 1.0)
        noise, step = self.noise * share**0.5, self.actor_step * share**self.settling
        return replace(self, epsilon=self.epsilon * share, noise=noise, actor_step=step)

    def newest_share(self, n_samples: int, fresh: int) -> float:
        """All of it at first, and after the samples double: earlier fits then knew too little."""
        return min(max(self.warm / n_samples, 2 * fresh / n_samples, self.newest), 1.0)

    def features(self, n_samples: int, n_prototypes: int) -> int:
        """`n_prototypes` is sized for a finite model, whose layers also have Krylov features."""
        return min(int(self.per_root * n_samples**0.5), 24 * n_prototypes, 2048)

    def effort(self, n_samples: int) -> tuple[int, int]:
        """Rounds of policy iteration, and rollouts in each."""
        rounds = min(self.rounds[0] + n_samples // 130, self.rounds[1])
        return rounds, min(max(n_samples // 12, self.rollouts[0]), self.rollouts[1])


TUNING = {
    "kernel": Tuning(),
    # Sizes are fixed, since JAX compiles again for each new one.
    "network": Tuning(
        per_root=100.0,
        width=1.0,
        pool=1.5,  # in many dimensions the farthest states are all outliers
        first_share=0.1,
        wide_share=0.15,
        scatter=0.0,  # in many dimensions a state beside the samples is one that never occurs
        # The gradient must reach from one stride of a gait to the next.
        length=32,
        decay=0.95,
        rollouts=(128, 128),
        rounds=(16, 16),
        noise=0.3,
        warm=2500,
        greedy_step=0.2,
        actor_step=0.18,
        settling=0.6,  # full steps along noisy gradients keep unsettling a good gait
        overshoot=0.1,
        shrink=0.01,
        newest=0.3,  # fits come close together, and each exploits other errors of the networks
        lookahead=0,
        authority=float("inf"),  # a gait needs strong pushes
    ),
}
