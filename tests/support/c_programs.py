"""Exported C, compiled with warnings as errors, in a program that traps undefined behaviour."""

import shlex
import subprocess

import numpy as np

STRICT = shlex.split(
    "gcc -std=c99 -Werror -Wall -Wextra -pedantic -Wconversion -Wdouble-promotion -Wshadow "
    "-Wfloat-equal -Wcast-qual -Wundef -Wmissing-prototypes -Wvla"
)
TRAPS = [
    "-fsanitize=undefined,bounds-strict,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
]
BAD_OBSERVATION, BAD_BASELINE, BAD_MASK, BAD_STATE = 1, 2, 4, 8
STEPS = """
#include <stdio.h>
#include "policy.h"
int main(void)
{
    static policy_state state;
    float row[POLICY_OBSERVATION_SIZE + POLICY_ACTION_SIZE + 1];
    float *action = row + POLICY_OBSERVATION_SIZE;
    while (fread(row, sizeof row - sizeof *row, 1, stdin)) {
        action[POLICY_ACTION_SIZE] = (float)policy_step(&state, row, action, NULL, action);
        fwrite(action, sizeof *action, POLICY_ACTION_SIZE + 1, stdout);
    }
    return 0;
}
"""


def output_of(program, sources, *flags, given=b""):
    """What a program writes, linked with the sources and run beside the first."""
    folder = sources[0].parent
    (folder / "main.c").write_text(program)
    command = [*STRICT, *flags, folder / "main.c", *sources, "-o", folder / "main", "-lm"]
    built = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert not built.returncode, built.stderr
    return subprocess.run([folder / "main"], input=given, capture_output=True, check=True).stdout


def stepped(source, observations, baselines=None, fast_math=False):
    """The actions and flags of policy.c over one episode. Each action overwrites the baseline's."""
    if baselines is None:
        header = source.with_suffix(".h").read_text().split()
        size = int(header[header.index("POLICY_ACTION_SIZE") + 1])
        baselines = np.full((len(observations), size), np.nan)
    rows = np.hstack([observations, baselines]).astype(np.float32)
    flags = ["-O1", "-ffast-math"] if fast_math else []
    written = output_of(STEPS, [source], *TRAPS, *flags, given=rows.tobytes())
    results = np.frombuffer(written, np.float32).reshape(len(rows), -1)
    return results[:, :-1].astype(float), results[:, -1].astype(int)


def hostile(rows, seed=0):
    """The rows, with about one value in each replaced by something that a failed sensor gives."""
    rng, largest = np.random.default_rng(seed), np.finfo(np.float32).max
    odd = np.float32([np.nan, np.inf, -np.inf, largest, -largest, 3e9, -70_000, 0.5, 1e-30])
    struck = rng.random(rows.shape) < 0.7 / rows.shape[1]
    return np.where(struck, rng.choice(odd, rows.shape), rows).astype(np.float32)
