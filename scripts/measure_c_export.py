"""The flash and RAM that exported policies take on a Cortex-M4, and their float32's error.

    python scripts/measure_c_export.py protorefine/Process-v0 Taxi-v4    # trains each first
    python scripts/measure_c_export.py agent.zip

It needs Arm's compiler and C library: apt install gcc-arm-none-eabi libnewlib-arm-none-eabi.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from protorefine import PrototypeLSPI
from protorefine.agents.export.files import ExportedPolicy
from protorefine.agents.spaces.parts import ActionParts

COMPILER = shlex.split(
    "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard -std=c99 -Os "
    "-Werror -Wall -Wextra -pedantic -Wconversion -Wdouble-promotion -ffunction-sections"
)
# All that `policy_step` reaches is linked, with its parts of libm and one state, and no more.
LINKING = shlex.split(
    "-nostartfiles --specs=nano.specs -Wl,--gc-sections,--entry=policy_step,--undefined=state -lm"
)


def footprint(folder: Path) -> tuple[int, int, int]:
    """Bytes of flash, of static RAM, and of the stack frames of all the file's functions."""
    (folder / "state.c").write_text('#include "policy.h"\npolicy_state state;\n')
    for arguments in (
        ["-fstack-usage", "-c", "policy.c", "state.c"],
        ["policy.o", "state.o", "-o", "policy.elf", *LINKING],
    ):
        subprocess.run([*COMPILER, *arguments], cwd=folder, check=True)
    sizes = subprocess.check_output(["arm-none-eabi-size", folder / "policy.elf"], text=True)
    text, data, zeroed = map(int, sizes.splitlines()[1].split()[:3])
    frames = (line.split("\t")[1] for line in (folder / "policy.su").read_text().splitlines())
    return text + data, data + zeroed, sum(map(int, frames))


def difference(agent: PrototypeLSPI, path: Path) -> str:
    """Between the file, as compiled for this computer, and the policy, at the samples."""
    seen, parts = agent.transitions().observations, ActionParts(agent.action_space)
    exported = ExportedPolicy(path, agent.observation_space, agent.action_space)
    ours, theirs = (
        parts.flatten(each.predict(seen)[0]) for each in (exported, agent.linear_policy())
    )
    if parts.whole.all():
        return f"{(ours != theirs).any(axis=1).sum()} of {len(ours):,} actions"
    return f"{(np.abs(ours - theirs) / (parts.high - parts.low)).max():.0e} of the range"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("agents", nargs="+", help="environments' ids, or agents without a baseline")
    parser.add_argument("--steps", type=int, default=3000, help="of training, with seed 0")
    args = parser.parse_args()
    if not shutil.which(COMPILER[0]):
        sys.exit(__doc__.splitlines()[-1])
    print("| Task | Features | Flash, kB | State, bytes | Stack, bytes | Difference |")
    print("|---|---|---|---|---|---|")
    for name in args.agents:
        saved = name.endswith(".zip")
        agent = PrototypeLSPI.load(name) if saved else PrototypeLSPI(name, seed=0).learn(args.steps)
        with tempfile.TemporaryDirectory() as folder:
            (policy := agent.linear_policy()).export(path := Path(folder, "policy.c"))
            flash, state, stack = footprint(path.parent)
            cells = Path(name).stem, len(policy.action_weights), f"{flash / 1000:.1f}", state, stack
            print("|", " | ".join(map(str, (*cells, difference(agent, path)))), "|", flush=True)


if __name__ == "__main__":
    main()
