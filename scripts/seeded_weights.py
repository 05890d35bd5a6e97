"""Check that a change to the code leaves the weights of the seeded runs as they were.

    python scripts/seeded_weights.py record before.npz    # before the change
    python scripts/seeded_weights.py check before.npz     # after it

Rounding differs between processors and grows over a run, so record and check on one machine.
"""

import argparse
import sys

import numpy as np
from seeded_runs import agents


def weights(names: list[str]) -> dict[str, np.ndarray]:
    found = {}
    for name, agent in agents(names):
        if fit := agent._learner.state.fit:  # Some of the agents have no linear policy.
            found[name] = fit.policy.weights  # These are the planner's, which decide the run.
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file")
    parser.add_argument("runs", nargs="*", help="by default, all")
    args = parser.parse_args()
    found = weights(args.runs)
    if args.action == "record":
        np.savez_compressed(args.file, **found)
        return
    recorded, gaps = np.load(args.file), []
    for name, now in found.items():
        then = recorded[name]
        gaps.append(abs(now - then).max() / abs(then).max() if now.shape == then.shape else np.inf)
        print(f"{name}: {f'differs by {gaps[-1]:.1e}' if gaps[-1] else 'identical'}")
    sys.exit(any(gaps))


if __name__ == "__main__":
    main()
