"""Sample-efficient control by prototype refinement and LSPI.

The names below and those of `protorefine.toolkit` are public; other modules are internal.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# An sdist, or a checkout without links, holds agents/ and envs/ only beside this folder.
if not Path(__path__[0], "envs").is_dir():
    __path__.append(str(Path(__path__[0]).parent))
import_module("protorefine.envs")  # registers the environments
import_module("protorefine.forks")  # watches for a fork after JAX has started

if TYPE_CHECKING:
    from protorefine.agents.prototype_lspi import PrototypeLSPI
    from protorefine.data.transitions import Transitions
    from protorefine.maths.bisimulation.metric import bisimulation_metric
    from protorefine.maths.bisimulation.partition import bisimulation_partition
    from protorefine.maths.mdp.finite_mdp import FiniteMDP
    from protorefine.maths.mdp.solver import solve
    from protorefine.maths.refinement.algorithm import refine

__version__ = "0.1.0"
__all__ = [
    "FiniteMDP",
    "PrototypeLSPI",
    "Transitions",
    "bisimulation_metric",
    "bisimulation_partition",
    "refine",
    "solve",
]

# Loaded on first use, so that importing the package does not pay for Numba and SciPy.
_MODULES = {
    "FiniteMDP": "maths.mdp.finite_mdp",
    "PrototypeLSPI": "agents.prototype_lspi",
    "Transitions": "data.transitions",
    "bisimulation_metric": "maths.bisimulation.metric",
    "bisimulation_partition": "maths.bisimulation.partition",
    "refine": "maths.refinement.algorithm",
    "solve": "maths.mdp.solver",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'protorefine' has no attribute {name!r}")
    return getattr(import_module(f"protorefine.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
