#!/usr/bin/env bash
# Makes the runs and pictures in docs/results, and the tables of docs/results.md.
#
#   scripts/reproduce_results.sh PART... [OPTION...]
#
# Parts: held, features, zoo, peers, ours (or short), lander, controls, bases, final, harder,
# timing, sb3, sac. With none, it only rebuilds the reports. It writes the table of counted states
# into the page, and prints the others.
# Options go to `protorefine compare`. Runs saved under docs/results are kept unless --redo is
# given, so after a change to the agent, redo all parts but sb3, sac, zoo, peers and timing.
# The parts held and features take no options, and always start afresh.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=docs/results
page=docs/results.md
opening='<!-- scripts/reproduce_results.sh writes this table. -->'
closing='<!-- End of the table. -->'
python=${PYTHON:-.venv/bin/python}
noisy_cartpole=protorefine/NoisyCartPole-v0
noisy_pendulum=protorefine/NoisyPendulum-v0
rotated=protorefine/RotatedNoisyPendulum-v0

parts=()
while [[ $# -gt 0 && $1 != -* ]]; do
  case $1 in
    short) parts+=(ours) ;;
    held | features | zoo | peers) parts+=("$1") ;;
    ours | lander | controls | bases | final | harder | timing | sb3 | sac) parts+=("$1") ;;
    *) echo "Unknown part '$1': see the top of $0." >&2 && exit 2 ;;
  esac
  shift
done
options=("$@")

status=0
compare() {
  "$python" -m protorefine compare -o "$folder" --pack "$@" ${options[@]+"${options[@]}"} || status=$?
  # Status 1 means that a run crashed, which the tables show. Anything higher ends the script.
  [[ $status -le 1 ]] || exit "$status"
}

# The old runs stay until the new ones are whole.
held() {
  local new=$folder/held.new engine=("$python" scripts/benchmark_engine.py)
  rm -f "$new"
  "${engine[@]}" -o "$new" --seeds 10 CartPole-v1 Pendulum-v1 Acrobot-v1 MountainCar-v0 \
    MountainCarContinuous-v0 "$noisy_cartpole" "$noisy_pendulum" "$rotated" \
    protorefine/PuddleWorld-v0 LunarLander-v3
  "${engine[@]}" -o "$new" --seeds 5 LunarLanderContinuous-v3 Reacher-v5 \
    InvertedDoublePendulum-v5 HalfCheetah-v5 Hopper-v5 Walker2d-v5 Ant-v5 Pusher-v5 Swimmer-v5
  "${engine[@]}" -o "$new" --seeds 3 BipedalWalker-v3
  mv "$new" "$folder/held.jsonl"
}

features() {
  local new=$folder/features.new
  rm -f "$new"
  "$python" scripts/benchmark_features.py -o "$new"
  mv "$new" "$folder/features.jsonl"
}

# Every budget is three times the steps in which the task should be solved.
ours() {
  compare --algos protorefine --seeds 10 \
    --env CartPole-v1 Pendulum-v1 "$noisy_cartpole" "$noisy_pendulum" Acrobot-v1 MountainCar-v0 \
    -n    1200        1200        3000              2400              6000       7500
  compare --algos protorefine --seeds 10 \
    --env FrozenLake-v1 FrozenLake8x8-v1 CliffWalking-v1 Taxi-v4 MountainCarContinuous-v0 "$rotated" \
    -n    4500          60000            900             18000   6000                     9000
  compare --algos protorefine --seeds 10 --env MiniGrid-DoorKey-5x5-v0 -n 30000 \
    --gym-packages minigrid --env-wrapper minigrid.wrappers.ImgObsWrapper
}

lander() {
  compare --algos protorefine --seeds 10 --env LunarLander-v3 -n 75000
}

on_control_tasks() {
  compare --algos "$@" \
    --env MountainCar-v0 "$noisy_cartpole" "$noisy_pendulum" \
    -n    7500           3000              2400
}

controls() {
  on_control_tasks tabular no-metric --seeds 5
  compare --algos no-masks --seeds 5 --env Taxi-v4 -n 18000
}

bases() {
  on_control_tasks prototypes krylov fourier rbf --seeds 2
}

final() {
  folder=$folder/final compare --algos protorefine --seeds 5 -n 20000 \
    --env CartPole-v1 MountainCar-v0 Acrobot-v1 Pendulum-v1
}

harder() {
  local folder=$folder/harder ours=(--algos protorefine --seeds 5)
  compare "${ours[@]}" --env "$noisy_cartpole" "$noisy_pendulum" -n 5000 --env-kwargs channels:32
  compare "${ours[@]}" --env protorefine/PuddleWorld-v0 CliffWalkingSlippery-v1 \
    -n 6000 20000 --target -26 -70
  compare "${ours[@]}" --env Taxi-v4 -n 40000 --target 3.5 --env-kwargs is_rainy:True
  compare "${ours[@]}" --env protorefine/InvertedPendulum-v0 -n 1200 --target -0.05 \
    --final-episodes 20
}

sb3() {
  local until=(-n 120000 --stop-at-target)
  compare --algos ppo --seeds 10 "${until[@]}" --env CartPole-v1 "$noisy_cartpole" Acrobot-v1
  compare --algos a2c --seeds 10 "${until[@]}" --env Acrobot-v1
  compare --algos ppo --seeds 3 "${until[@]}" --env FrozenLake-v1 Taxi-v4
  compare --algos sac --seeds 3 "${until[@]}" --env Pendulum-v1 "$noisy_pendulum"
  compare --algos dqn --seeds 3 "${until[@]}" --env MountainCar-v0 LunarLander-v3
}

# Both sides in turn, seed by seed, so that they meet the same load. The page does not use it.
timing() {
  local folder=$folder/timing until=(-n 120000 --stop-at-target)
  compare --algos protorefine ppo --seeds 10 "${until[@]}" --env Acrobot-v1
  compare --algos protorefine sac --seeds 5 "${until[@]}" --env "$noisy_pendulum"
}

# The Zoo's whole run, for the final return.
sac() {
  folder=$folder/final compare --algos sac --seeds 1 --env Pendulum-v1 -n 20000
}

zoo() {
  local folder=$folder/zoo all=(--algos zoo --seeds 3 -n 120000 --stop-when-held --final-episodes 20)
  compare "${all[@]}" --max-cpu 20 --env CartPole-v1 Acrobot-v1 MountainCar-v0
  compare "${all[@]}" --max-cpu 40 --env Pendulum-v1
  compare "${all[@]}" --max-cpu 75 --env LunarLander-v3
}

# The sample-efficient deep methods are slow on a CPU, so each run has a cap.
peers() {
  local folder=$folder/peers all=(--algos crossq tqc droq --seeds 3 -n 50000 --stop-when-held)
  compare "${all[@]}" --max-cpu 150 --env Reacher-v5 --target=-6 --final-episodes 20
  compare "${all[@]}" --max-cpu 150 --env InvertedDoublePendulum-v5 HalfCheetah-v5 Hopper-v5 \
    --target 9000 5000 3000 --eval-episodes 5 --final-episodes 5
}

for part in ${parts[@]+"${parts[@]}"}; do "$part"; done
if [[ ${#parts[@]} -eq 0 ]]; then
  for inner in '' /final /harder /timing /zoo /peers; do
    if [[ -f $folder$inner/runs.jsonl || -d $folder$inner/runs ]]; then
      folder=$folder$inner compare --report-only
    fi
  done
fi
"$python" scripts/benchmark_engine.py --report "$folder/held.jsonl"
"$python" scripts/report_peers.py "$folder"
"$python" scripts/benchmark_features.py --report "$folder/features.jsonl" --plot "$folder/features.png"

# A part with a folder of its own writes no main summary, and must leave the page's tables alone.
[[ -f $folder/summary.md ]] || exit "$status"
# The summary's first section goes into the page, and the others into details.md.
table=$(awk '/^## / { section++ } section == 1 && /^\|/' "$folder/summary.md")
before=$(sed "\\|$opening|q" "$page")
after=$(sed -n "\\|$closing|,\$p" "$page")
printf '%s\n\n%s\n\n%s\n' "$before" "$table" "$after" > "$page"
{
  printf '# Results by task\n\n%s\n\n' \
    'Written by `scripts/reproduce_results.sh`. [Results](../results.md) has the method.'
  awk '/^## / { section++ } section > 1' "$folder/summary.md"
} > "$folder/details.md"
exit "$status"
