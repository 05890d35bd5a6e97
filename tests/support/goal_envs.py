"""Goal-conditioned tasks. Each step costs 1 until the goal is near, unless the reward is dense."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Point(gym.Env):
    """A point that the action moves."""

    def __init__(self, dims=2, radius=0.12, dense=False, ends=False, finite=False):
        self.dims, self.radius, self.dense, self.ends = dims, radius, dense, ends
        goal, state = Box(-1, 1, (dims,)), Box(-np.inf, np.inf, self.start(np.zeros(dims)).shape)
        self.observation_space = Dict(observation=state, achieved_goal=goal, desired_goal=goal)
        self.action_space = Discrete(2 * dims + 1) if finite else Box(-1, 1, (dims,))
        self.pushes = np.vstack([np.zeros(dims), np.eye(dims), -np.eye(dims)]) if finite else None

    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return -distance if self.dense else -1.0 * (distance > self.radius)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        here, there = self.np_random.uniform(-0.8, 0.8, (2, self.dims))
        self.state, self.goal = self.start(here), self.place(self.start(there))
        return self.observe(), {}

    def step(self, action):
        self.move(np.clip(action, -1, 1) if self.pushes is None else self.pushes[action])
        seen = self.observe()
        goals = seen["achieved_goal"], seen["desired_goal"]
        arrived = bool(np.linalg.norm(goals[0] - goals[1]) <= self.radius)
        reward = float(Point.compute_reward(self, *goals, {}))
        return seen, reward, self.ends and arrived, False, {"is_success": arrived}

    def observe(self):
        parts = self.state, self.place(self.state), self.goal
        keys = "observation", "achieved_goal", "desired_goal"
        return {key: np.array(part, np.float32) for key, part in zip(keys, parts, strict=True)}

    def start(self, position):
        return position

    def place(self, state):
        return state[: self.dims]

    def move(self, push):
        self.state = np.clip(self.state + 0.1 * push, -1, 1)


class Mass(Point):
    """The action is a force, and the velocity is no part of the goal."""

    def start(self, position):
        return np.append(position, 0 * position)

    def move(self, push):
        position, velocity = np.split(self.state, 2)
        velocity = 0.95 * velocity + 0.02 * push
        moved = position + velocity
        self.state = np.append(moved.clip(-1, 1), velocity * (np.abs(moved) < 1))


class Arm(Point):
    """The action turns two joints, and the goal is for the fingertip."""

    def place(self, state):
        shoulder, elbow = 1.5 * state[0], 1.4 + 1.2 * state[1]
        angles = np.array([shoulder, shoulder + elbow])
        return 0.5 * np.array([np.cos(angles).sum(), np.sin(angles).sum()])


def limited(kind=Point, steps=50, **options):
    return gym.wrappers.TimeLimit(kind(**options), steps)


def success_rate(policy, env, episodes=20):
    """The share of episodes that end at the goal."""
    arrived = 0
    for episode in range(episodes):
        observation, ended = env.reset(seed=1000 + episode)[0], False
        while not ended:
            observation, _, *ends, info = env.step(policy.predict(observation)[0])
            ended = any(ends)
        arrived += info["is_success"]
    return arrived / episodes
