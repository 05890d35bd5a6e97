"""Every tuned number of the learner, with its reason, in one frozen tree.

`protorefine benchmark --set kernel.planner.horizon=8` changes a field by its dotted name. A
special case is switched off by false or 0. Distances are measured in the model's metric, where the
samples spread by about 1, and continuous actions in half-ranges.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from numbers import Real
from typing import Any, Self

from protorefine.settings import Hardware, Settings, unknown_setting


@dataclass(frozen=True)
class Schedule:
    """When a kind of model is fitted."""

    first_fit: int = 100  # Until this many samples, actions are random.
    growth: float = 0.25  # The next fit waits until the samples have grown by this share,
    gap: tuple[int, int] = (0, 10**9)  # kept within these numbers of steps,
    min_growth: float = 0.025  # but never by less than this share, which bounds a long run's cost.
    # The model and the features improve each other, so a fit is made this many times in a row when
    # it starts from nothing or the samples have doubled.
    repeats: int = 3


@dataclass(frozen=True)
class Gradients:
    """The planner's numbers that differ where the actor follows the return's gradient."""

    # A critic's gradient is far rougher than its values, so the model's own reach a long way.
    horizon: int = 32
    trace_decay: float = 0.97
    critic_step: float = 0.35
    rollouts: tuple[int, int] = (24, 128)
    samples_per_rollout: int = 48
    actor_ridge: float = 1e-3
    lookahead: int = 0  # Lookahead relies on the critic, and does worse than such an actor.


@dataclass(frozen=True)
class Planner:
    """Prototype refinement and policy iteration in a model of continuous states."""

    # Features
    features_per_root: float = 5.0  # Times √samples, since few samples support little detail.
    layers: int = 2
    candidates: float = 5.0  # For each prototype. With fewer, dense regions get more prototypes.
    width: float = 4.0  # τ's width, in gaps between prototypes. Less is sharper but fragile.
    max_width: float = 1.5  # In many dimensions every gap is wide.
    signature_rank: int = 12  # The principal components of Eq. 6's terms that are kept.
    stretch: float = 0.25  # A direction's length is its squared effect on V and π to this power.
    # Rollouts improve a policy only locally, so in up to this many dimensions they start from the
    # result of value iteration. In more, discretising hides the differences between actions.
    value_iteration_dims: int = 3
    # With few samples, a regression finds a metric sooner than gradients do.
    persist_from: int = 15  # From this many samples for each feature, the layers are kept,
    renewed: float = 0.05  # but for this share of prototypes, which move to where the cover fails.
    metric_steps: int = 30  # Their metric then takes this many gradient steps every few rounds,
    metric_rate: float = 0.03  # each of about this length.

    # Shares of the rollouts that do not simply start at a sample
    initial_starts: float = 0.3  # These start where episodes did, which is where returns count.
    covering_starts: float = 0.3  # These are spread evenly, to find where a policy stalls.
    continued_starts: float = 0.6  # These go on from the last round, so values rest on rewards.
    start_jitter: float = 0.3  # Samples lie on thin lines, so half of the starts are moved aside.

    # Rollouts. Their number grows with the samples, since early models are soon replaced.
    horizon: int = 16
    rollouts: tuple[int, int] = (64, 512)  # The fewest and the most in a round.
    samples_per_rollout: int = 12
    rounds: tuple[int, int] = (6, 12)
    samples_per_round: int = 130
    action_noise: float = 0.4  # Values are then also learned beside the policy's path.
    epsilon: float = 0.15  # The same for finite actions,
    temperature: float = 0.25  # or, with gradients, a softmax at this share of the mean advantage.
    anneal_from: int = 500  # From this many samples, noise's variance and jitter fall like 1/n,
    anneal_to: float = 0.1  # down to this share. In a good model, noise makes a policy timid.
    # A termination costs this many times the alive bonus over 1 - γ. Otherwise falling forward pays
    # more than a careful step, and a walker never takes one.
    termination_penalty: float = 0.0
    penalty_share: float = 1.5  # It is at most this times what an episode earns beyond that bonus.

    gradients: Gradients = Gradients()

    # Critic
    trace_decay: float = 0.9  # λ
    # Without gradients, λ anneals like the noise's variance, to this power. A critic that goes on
    # from earlier fits needs less reach, and long returns are noisy.
    trace_annealing: float = 0.4
    damping: float = 0.25  # From LSTD at 0, which can be singular, to LSPE at 1, which is slow.
    critic_step: float = 0.5  # A step below 1 averages over rounds.
    matrix_memory: float = 0.6  # The weight of earlier rounds in the least-squares matrices.
    ridge: float = 1e-5

    # Actor. A fully greedy step on sampled values often ruins a policy.
    greedy_step: float = 0.5  # Toward the advantages of finite actions.
    probed_pairs: int = 10**9  # The most pairs of state and action that a round compares.
    actor_step: float = 0.4  # Along the gradient, for continuous actions.
    step_decay: float = 0.8  # Both steps fall by this share over the rounds of a fit.
    step_annealing: float = 0.0  # The actor's step anneals like the noise, to this power.
    actor_ridge: float = 1e-5
    state_nudge: float = 0.05  # The steps of the finite differences that give a model's gradients.
    action_nudge: float = 0.1
    finite_difference: float = 0.3  # Eq. 6 compares continuous actions this far from the policy's.
    soft_clip: float = 3.0  # Gradients and advantages past this many medians are shrunk.
    overshoot: float = 0.4  # Smooth features can hold an action at its limit only by passing it.
    overshoot_pull: float = 0.3  # Each round pulls it back by this share of what lies beyond.
    saturated_gradient: float = 0.3  # An action past its limit keeps this share of its gradient.
    action_decay: float = 0.01  # A pull toward 0, without which a saturated action stays so.
    # If a half-range of action moves the state further than this in one step, the noise and the
    # actor's steps shrink in proportion, or rollouts would be thrown about.
    max_action_effect: float = 0.4
    # If actions change the future by less than this share of what they change the reward, the
    # best action is searched for directly. The ratio is usually from 2 to 100.
    myopic_below: float = 0.3

    # Lookahead
    lookahead: int = 10  # An early model is good for far more steps than its critic is.
    lookahead_until: int = 500  # From this many samples, `predict` is the linear policy.
    lookahead_reach: float = 0.5  # The most that it may move a continuous action.

    def variance(self, n_samples: int) -> float:
        """The share of the noise's variance that annealing leaves."""
        return min(max(self.anneal_from / max(n_samples, 1), self.anneal_to), 1.0)


@dataclass(frozen=True)
class Modes:
    """The kernel planner's numbers that differ where actions have modes beside their amounts."""

    # A mode is chosen by the critic, so that must be smooth, and good wherever episodes pass.
    gradients: Gradients = Gradients(
        horizon=8, trace_decay=0.9, critic_step=0.5, rollouts=(96, 512), samples_per_rollout=12
    )
    ridge: float = 1e-3
    continued_starts: float = 0.2
    action_noise: float = 0.2  # It also switches between modes whose scores are near each other.


@dataclass(frozen=True)
class Exploration:
    """Noise and random actions on top of the policy."""

    noise: float = 0.15
    annealing: float = 0.0  # It falls like the planner's variance, to this power.
    correlation: float = 0.5  # Independent noise would cancel before a slow system had moved.
    random_share: float = 0.05  # A random action starts at this share of the steps.
    hold_distance: float = 0.2  # It is held until the state has moved this far,
    hold_steps: int = 80  # or for this many further steps.
    lookahead: int = 1  # Steps of the model by which a finite action is chosen.


@dataclass(frozen=True)
class Novelty:
    """The optimistic plan that seeks states far from the samples."""

    bonus: float = 0.03  # The highest probability that a step pays the optimistic value.
    far: float = 33.0  # Half of that is reached at this squared distance from the samples' mean,
    hole: float = 2.0  # or at this one from the nearest samples.
    hole_dims: int = 3  # Holes count in up to this many dimensions; in more, all is a hole.
    stretch: int = 200  # The plan or the policy leads for this many steps at a time.
    steps: int = 600  # The plan's share of the stretches is this over the steps taken,
    min_share: float = 0.1  # and at least this.
    # Until a reward has depended on the state, the plan leads always and ignores action costs.
    seek_first_reward: bool = True


@dataclass(frozen=True)
class Metric:
    """The kernel model's linear metric."""

    max_rank: int = 16
    prior_length: float = 0.7  # Of a direction that is only predictable; the strongest has 1.
    # It is shorter if it changes much in one step, as an earlier frame's noise does. Its squared
    # change counts this many times.
    fast_shortening: float = 8.0
    min_variance: float = 0.3  # Whitening stretches thinner directions only in part.
    # An unpredictable direction is kept if its effect is this many times the sampling noise,
    significance: float = 6.0
    min_effect: float = 0.2  # and at least this share of the strongest effect.
    # It is also kept if its effect on the reward is this share of the rewards' deviation.
    min_reward_effect: float = 0.06


@dataclass(frozen=True)
class Kernel:
    """Kernel ridge regression, for few dimensions and few samples."""

    schedule: Schedule = Schedule()
    planner: Planner = Planner()
    exploration: Exploration = Exploration()
    metric: Metric = Metric()

    width: float = 3.0  # Of the radial basis functions (RBFs).
    action_width: float = 6.0
    linear_dynamics: bool = False  # RBFs then serve the reward alone. A step test may choose this.
    additive_reward: bool = False  # It may also choose a sum of one curve for each input.
    centres: tuple[int, int] = (60, 200)
    centres_per_root: float = 6.0  # Times √samples.
    # Each principal axis of the residuals gets its own ridge, or noise that is mixed into every
    # coordinate would smooth the precise directions too. Each turn finds those axes again.
    ridge_turns: int = 2
    robust_turns: int = 2  # Reweightings, if a few outliers make up most of the squared error.
    outlier_medians: float = 3.0
    # Finite actions whose effects lie along few directions, as order sizes do, share parameters.
    action_embedding: bool = True
    # Projection pursuit may fit the reward better, with this many curves,
    reward_curves: int = 6
    reward_steps: int = 60  # in up to this many steps.
    binary_variables: int = 4  # Up to this many get a classifier, and dynamics for each mode.
    classifier_turns: int = 2  # Refits of a classifier, with inputs scaled by its gradients.
    # The termination classifier scales the state and action by this, beside the next state.
    state_before_termination: float = 0.3
    # Nearby residuals are the model's noise. The part of their mean that is sampling noise is
    # removed, since plans would exploit it as a lasting bias.
    debias_residuals: bool = True
    # The noise is taken to be the same everywhere if the slope of a residual's size on the mean
    # size of its neighbours' is below this.
    pooled_below: float = 0.25
    # If one action's noise exceeds twice another's by this much, backups average over residuals.
    heteroscedastic_above: float = 0.2
    backup_noise_above: float = 0.03  # Smaller noise is not worth a second look at the critic.
    distance_uncertainty: float = 0.003  # Times d² + d⁴, for the distance d to the nearest sample.
    range_uncertainty: float = 0.3  # Times the squared distance outside the samples' range.
    clip_lookahead: bool = True  # Lookahead starts within that range, where values are known.


@dataclass(frozen=True)
class Training:
    """AdamW steps of one fit. For equal time, small batches at a high rate predict best."""

    hidden: tuple[int, ...]
    steps: int
    rate: float
    batch: int
    # Between these numbers of samples the steps grow in proportion, and the rate falls as its root.
    growth: tuple[int, int] = (1, 1)
    weight_decay: float = 0.05
    # From this many samples the decay falls like 1/n, so that more of each fit outlasts the next.
    anneal_from: int = 10**9

    def grown(self, n_samples: int) -> Self:
        factor = min(max(n_samples, self.growth[0]), self.growth[1]) / max(self.growth[0], 1) or 1
        decay = self.weight_decay * min(self.anneal_from / max(n_samples, 1), 1)
        steps, rate = int(factor * self.steps), self.rate / factor**0.5
        return replace(self, steps=steps, rate=rate, weight_decay=decay)


@dataclass(frozen=True)
class Columns:
    """The choice of the columns of a wide observation that the networks read and predict."""

    wide_above: int = 64  # With no more columns than this, all are kept.
    # The first columns are those that predict one another: at most so many, each by so many nats.
    most_coupled: int = 40
    least_coupling: float = 0.2
    floor: float = 0.02  # With n samples, floor + floor_samples / n is added to each variance.
    floor_samples: int = 50
    # Another column joins them if it adds this autocovariance, or explains this share of the
    # variance of a kept column's change, or this share of an outcome's.
    least_lasting: float = 0.4
    least_moved: float = 0.25
    least_paid: float = 0.02
    significance: float = 6.0  # The last share must also pass this z-score.
    most_lost: float = 0.3  # If the others together explain more of an outcome, all are kept.
    multiple: int = 8  # Their number is rounded up to this, as JAX compiles for each size.


@dataclass(frozen=True)
class Network:
    """An ensemble of perceptrons, for contacts and many dimensions."""

    # Networks go on from their last weights, so they gain from frequent fits.
    schedule: Schedule = Schedule(first_fit=500, growth=0.15, gap=(250, 1000), repeats=4)
    planner: Planner = Planner(
        # Sizes are fixed, since JAX compiles again for each new one.
        features_per_root=100.0,
        gradients=Gradients(rollouts=(128, 128), actor_ridge=1e-5),
        rounds=(16, 16),
        max_width=1.0,
        candidates=1.5,  # In many dimensions the farthest states are all outliers,
        start_jitter=0.0,  # and a state beside the samples is one that never occurs.
        initial_starts=0.1,
        covering_starts=0.15,
        action_noise=0.3,
        anneal_from=2500,
        anneal_to=0.25,
        termination_penalty=8.0,
        greedy_step=0.2,
        probed_pairs=16_000,  # With hundreds of actions, more would take minutes and gigabytes.
        actor_step=0.18,
        step_annealing=0.6,  # Full steps along noisy gradients keep unsettling a good gait.
        overshoot_pull=0.1,  # A fast gait holds its actions at their limits.
        action_decay=0.003,
        max_action_effect=0.0,  # A gait needs strong actions.
        myopic_below=0.0,
        lookahead=0,
    )
    # A gait moves far in a step or two. The networks' critic is too rough to overrule the actor.
    exploration: Exploration = Exploration(
        noise=0.25, annealing=0.5, random_share=0.02, hold_distance=1.0, lookahead=0
    )
    members: int = 3
    columns: Columns = Columns()
    max_rank: int = 64  # Of wider states, features read only the directions that matter most.
    dynamics: Training = Training(
        (128, 128, 128), 800, 0.015, 32, growth=(16_000, 32_000), anneal_from=5000
    )
    reward: Training = Training((64, 64), 800, 0.02, 128)
    termination: Training = Training((48, 48), 400, 0.01, 256, growth=(2000, 10_000))

    multi_step: int = 3  # The dynamics train on this many consecutive steps.
    huber_delta: float = 0.1
    binary_variables: bool = True  # Two-valued coordinates get log-odds, and are drawn.
    termination_thresholds: bool = True  # Plans find the gaps in a classifier that has none.
    min_noise: float = 0.7  # Of the predicted error. A policy trained with less fails for real.
    # Where surviving is paid and episodes can fail, it is raised until it adds up over these steps
    # as the real errors do. With 0 it is not raised.
    noise_steps: int = 12
    uncertainty: float = 0.005  # For each usual predicted error past the first.
    # If true, no uncertainty is charged where surviving is paid and episodes can end, except in a
    # log or with a finite horizon. Noise already turns errors into falls there, and a charge on the
    # large errors at contacts would keep a walker from trying its first step.
    falls_suffice: bool = True
    reward_headroom: float = 0.2  # In deviations above the best reward, so plans can seek more.


@dataclass(frozen=True)
class Counts:
    """Counted transitions, for observations that repeat."""

    schedule: Schedule = Schedule(repeats=1)
    smoothing: bool = True  # A fitted Dirichlet prior evens out the outcomes seen.
    # If outcomes come in runs, as under a partial view, each visit forgets this share of a pair's
    # counts, and plans avoid pairs with mixed outcomes by this weight.
    forgetting: float = 0.2
    aliasing_risk: float = 0.2
    forgetting_evidence: float = 5.0  # The gain in log-likelihood that it must show.
    noise_bonus: float = 10.0  # The weight of noisy means in the optimism bonus.
    presumed_random: int = 10  # Pseudo-counts of random pairs, so a few repeats prove nothing.
    repeat_ties: bool = True  # Going straight on covers more ground than a random walk.


@dataclass(frozen=True)
class Selection:
    """Model selection by held-out error."""

    # Networks are dear and counts do not generalise, so either must beat the kernel model by this.
    error_floor: float = 0.02
    network_factor: float = 0.8  # It scales the error of networks in use, which took long to train.
    networks_from: int = 700  # With fewer samples, held-out errors are mostly sampling noise.
    networks_above_error: float = 0.1  # A smaller error is not worth the networks' seconds.
    networks_above_dims: int = 6  # RBFs can fill this many dimensions of state and action.


@dataclass(frozen=True)
class Handover:
    """The test that a new policy must pass before it replaces the one in use."""

    test_from: int = 500  # With fewer samples, the next model will overturn any verdict.
    rollouts: int = 128  # Of each policy, in the newest model.
    horizons: float = 1.5  # They last this many times 1 / (1 - γ),
    max_steps: int = 200  # and at most this long.
    standard_errors: float = 1.0  # The new policy fails if it loses by this many.
    # Kernel models are fitted afresh, so a plan can win by one model's sampling noise. From this
    # many samples, its loss in the previous model is added with this weight.
    earlier_from: int = 1100
    earlier_weight: float = 2.0


@dataclass(frozen=True)
class Windows:
    """The window of past steps that `memory="auto"` chooses by held-out error."""

    growth: float = 1.5  # It is chosen again when the steps have grown by this factor.
    longest: int = 12
    horizon: int = 4  # Of the forecasts. Over longer ones, the actions to come explain too much.
    rows_per_regressor: int = 4  # With fewer, held-out errors are mostly sampling noise.
    # A window is taken if it divides some error by this. With all state in sight, a model's
    # imperfection lets it divide by up to about 3, and with a dead time by 50 to 200.
    gain: float = 4.0
    few_rows: int = 100  # On n rows it must be 1 + this / n times larger, since errors are rough.
    # A saturation or a rotation spoils linear forecasts of several steps. So it also serves if the
    # geometric mean of that gain and one step's is this many times the gain needed.
    mean_gain: float = 1.5
    gain_to_keep: float = 2.0  # A good policy's actions show what is hidden, so the gain shrinks.
    gain_to_change: float = 1.5  # Another window must win by this, as the fit then starts afresh.
    error_floor: float = 0.005  # A smaller share of the variance hardly matters to control.
    value_cost: float = 0.15  # Each value in the window must lower the log error by this.
    # A window of a given length drops a value if the present leaves less than the first share of
    # its last change's variance, and takes it if more than the second.
    implied: tuple[float, float] = (0.005, 0.03)
    stretch: int = 16  # Thinning drops stretches of this many windows' length.


@dataclass(frozen=True)
class Changes:
    """Change-point detection on the model's errors."""

    detect: bool = True
    ratio: float = 4.0  # An error counts if it is this many times the old samples' 90th percentile,
    min_size: float = 0.15  # and this share of a typical reward or step.
    allowed_share: float = 0.2  # A change may show in only some states, so this is low.
    # The large errors beyond that share must number the first of these plus this share of the
    # earlier samples, up to the second.
    evidence: tuple[int, int] = (5, 200)
    evidence_share: float = 0.025
    # A change is followed once it has lasted this share of the steps before it, within these
    # limits. A shorter one is taken for a passing fault.
    patience: float = 0.25
    patience_steps: tuple[int, int] = (100, 2000)
    agreement: float = 0.05  # Samples that were set aside return if fewer errors are large.


@dataclass(frozen=True)
class Goals:
    """Planning for goal-conditioned tasks."""

    relabelled: float = 0.7  # This share of the rollouts start with another goal,
    achieved: float = 0.05  # and this share of those with the goal that they reached.
    gap_length: float = 4.0  # Of the gap between the goals in the metric, as values depend on it.
    # With the kernel model, many short rollouts reach more pairs of a state and a goal.
    gradients: Gradients = Gradients(horizon=16, trace_decay=0.9, rollouts=(64, 128))
    persist_from: int = 0  # 0 is never. Layers that were kept would hold on to a long way round.
    nudge: float = 0.3  # A goal's reward is a step, which only a wide finite difference sees.
    # A goal never changes, so a small error in holding it would count for the whole horizon. Plans
    # end a step as if its reward lasted for ever, with the first probability plus up to the second.
    absorption: tuple[float, float] = (0.02, 0.1)


@dataclass(frozen=True)
class Offline:
    """Keeping near the behaviour policy while most samples come from logs."""

    guard: bool = True
    max_move: float = 1.5  # Of continuous actions, in units of the behaviour noise (both RMS).
    standard_errors: float = 2.5  # A change must win by this many; four halves give them roughly.
    random_above: float = 0.9  # With this share of uniform noise, there is no policy to keep to.
    # A series helps to predict the actions if it leaves less than this share of their squared
    # error. A schedule's own past helps, and the observation does not.
    helps_below: float = 0.75
    significance: float = 3.0  # The z-score of a dependence. Chance reaches it in 3 logs of 1,000.
    # The actions' share in what moves the state. Below the first, a hidden cause could easily have
    # masked their effect, and below the second, a slow one could have if they too are slow. Above
    # the third, there is no room for a hidden cause.
    weak_effect: float = 0.25
    clear_effect: float = 0.7
    exact_effect: float = 0.95
    # Actions count as held if the one before leaves less than this share of their variance.
    held_below: float = 0.5
    # A model's time and its sampling noise grow with the square of the observation's width. A log
    # may have this many values, or one for so many rows. A wider one is cut to half of that.
    wide_above: int = 100
    rows_per_value: int = 30


@dataclass(frozen=True)
class Safety:
    """Leaving a baseline, and widening exploration after a log."""

    standard_errors: float = 2.5  # A plan must beat the baseline by this many before it leads,
    # and by this share of the spread of its returns. All models can share a smaller error.
    least_gain: float = 0.03
    # The exploring noise beside a baseline, as a share of the band. Its square is the share of
    # random finite actions.
    dither: float = 0.5
    dither_steps: int = 1500  # From this many steps, its variance falls like 1/n.
    # Exploration widens by this factor after so many steps on which the model proved right,
    growth: float = 1.5
    steps: int = 100
    least_width: float = 0.02  # to at least this width, so that it can grow from none.
    first_width: float = 0.1  # Around a baseline with no `max_deviation`, it starts this wide.
    # The model is right if its error is within this factor of that on its own samples,
    error_ratio: float = 1.5
    small_error: float = 0.2  # or below this share of the state's change.


@dataclass(frozen=True)
class Values:
    """The values that users see. None of these numbers changes a policy."""

    # The critic without penalties. Its rollouts grow with the samples, as a fit's cost does.
    rollouts: tuple[int, int] = (32, 1024)  # The fewest and the most, besides one per prototype.
    samples_per_rollout: int = 4
    horizons: float = 1.0  # The longest rollouts last this many times 1 / (1 - γ),
    length: tuple[int, int] = (8, 400)  # within these steps. All last the first number.
    ridge: float = 1e-5
    depth: int = 32  # The most steps of the model that `q_values` takes before it asks the critic,
    max_imagined: int = 400  # and the most for all of one observation's actions together.
    min_slope: float = 1e-3  # The actor's advantages keep this share, and so their order.

    # `policy_value` refuses if this share of the returns' weight lies outside the samples,
    max_gap: float = 0.05
    max_single_gap: float = 0.5  # or this share from any one observation.
    action_margin: float = 0.1  # A model holds for this share of the actions' range past it,
    state_margin: float = 0.25  # for this many deviations past the states' range,
    min_reach: float = 1.0  # and at least this far from the nearest sample.
    behaviour_ridge: float = 1e-4  # The fit of the logged actions must not follow their noise.


@dataclass(frozen=True)
class Config:
    settings: Settings = Settings()
    hardware: Hardware = field(default=Hardware(), compare=False)
    counts: Counts = Counts()
    kernel: Kernel = Kernel()
    network: Network = Network()
    selection: Selection = Selection()
    handover: Handover = Handover()
    memory: Windows = Windows()
    novelty: Novelty = Novelty()
    changes: Changes = Changes()
    goals: Goals = Goals()
    modes: Modes = Modes()
    offline: Offline = Offline()
    safety: Safety = Safety()
    values: Values = Values()
    # In a finite model, a step far from all samples pays the pessimistic value this often.
    novelty_penalty: float = 0.015

    @property
    def gamma(self) -> float:
        return self.settings.gamma

    def schedule(self, kind: str) -> Schedule:
        return getattr(self, kind).schedule

    def planner(self, kind: str) -> Planner:
        return getattr(self, kind).planner

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], other_options: Sequence[str] = ()) -> Self:
        """From the user's settings by their own names, and tuned numbers by their dotted ones."""
        config, tuned = cls(), cls().tuned()
        for name, value in values.items():
            if name in tuned:
                config = _replaced(config, name.split("."), _checked(name, value, tuned[name]))
            elif "." in str(name):
                raise unknown_setting(name, list(tuned))
        plain = {name: value for name, value in values.items() if name not in tuned}
        hardware = {name: plain.pop(name, usual) for name, usual in vars(Hardware()).items()}
        settings = Settings.from_mapping(plain, [*hardware, *other_options])
        return replace(config, settings=settings, hardware=Hardware(**hardware))

    def tuned(self) -> dict[str, Any]:
        """Every field but the user's own, by its dotted name."""
        users = "settings.", "hardware."
        return {name: value for name, value in _leaves(self) if not name.startswith(users)}

    def overrides(self) -> dict[str, Any]:
        """The tuned fields that differ from their defaults."""
        return dict(sorted(self.tuned().items() - type(self)().tuned().items()))


def _leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in vars(node).items():
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _replaced(node: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    return replace(node, **{name: _replaced(getattr(node, name), rest, value) if rest else value})


def _checked(name: str, value: Any, default: Any) -> Any:
    """The value in the type of the default."""
    if isinstance(default, tuple):
        any_length = name.endswith(".hidden")
        if isinstance(value, list | tuple) and (any_length or len(value) == len(default)):
            return tuple(_checked(name, item, default[0]) for item in value)
    elif isinstance(default, bool) or isinstance(value, bool):
        if isinstance(value, bool) and (isinstance(default, bool) or not value):
            return type(default)(value)
    elif isinstance(value, Real) and 0 <= float(value) < math.inf and type(default)(value) == value:
        return type(default)(value)
    raise ValueError(f"{name} must be like its default, {default!r}, and not negative: {value!r}.")
