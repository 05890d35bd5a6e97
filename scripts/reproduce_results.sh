#!/usr/bin/env bash
# Makes the runs and pictures in docs/results, and the tables of docs/results.md.
#
#   scripts/reproduce_results.sh PART... [OPTION...]
#
# Parts: held, features, zoo, peers, race, ours, harder, sb3. With none, it only rebuilds the reports.
# It writes the table of counted states into the page, and prints the others.
# Options go to `protorefine compare` and `protorefine benchmark`. Saved runs are kept unless --redo
# is given, so after a change to the agent, redo held, ours and harder. The part features takes no
# options, and always starts afresh.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=docs/results
page=docs/results.md
opening='<!-- scripts/reproduce_results.sh writes this table. -->'
closing='<!-- End of the table. -->'
python=${PYTHON:-.venv/bin/python}

parts=()
while [[ $# -gt 0 && $1 != -* ]]; do
  case $1 in
    held | features | zoo | peers | race | ours | harder | sb3) parts+=("$1") ;;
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
  local benchmark=("$python" -m protorefine benchmark -o results/held)
  "${benchmark[@]}" --repeats 5 cartpole pendulum acrobot mountaincar mountaincarcontinuous \
    noisycartpole noisypendulum rotatednoisypendulum puddleworld \
    ${options[@]+"${options[@]}"}
  "${benchmark[@]}" --repeats 5 reacher inverteddoublependulum lunarlander swimmer \
    hopper walker2d halfcheetah ant ${options[@]+"${options[@]}"}
  "${benchmark[@]}" --repeats 3 lunarlandercontinuous pusher ${options[@]+"${options[@]}"}
  "${benchmark[@]}" --repeats 3 bipedalwalker ${options[@]+"${options[@]}"}
  "${benchmark[@]}" --report-only --pack "$folder/held.jsonl" > /dev/null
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
    --env FrozenLake-v1 FrozenLake8x8-v1 CliffWalking-v1 Taxi-v4 \
    -n    4500          60000            900             18000
  compare --algos no-masks --seeds 5 --env Taxi-v4 -n 18000
  compare --algos protorefine --seeds 10 --env MiniGrid-DoorKey-5x5-v0 -n 30000 \
    --gym-packages minigrid --env-wrapper minigrid.wrappers.ImgObsWrapper
}

harder() {
  local folder=$folder/harder ours=(--algos protorefine --seeds 5)
  compare "${ours[@]}" --env CliffWalkingSlippery-v1 -n 20000 --target -70
  compare "${ours[@]}" --env Taxi-v4 -n 40000 --target 3.5 --env-kwargs is_rainy:True
}

sb3() {
  local until=(-n 120000 --stop-at-target)
  compare --algos ppo --seeds 10 "${until[@]}" --env CartPole-v1 protorefine/NoisyCartPole-v0
  compare --algos ppo --seeds 3 "${until[@]}" --env FrozenLake-v1 Taxi-v4
  compare --algos sac --seeds 3 "${until[@]}" --env Pendulum-v1 protorefine/NoisyPendulum-v0
  compare --algos dqn --seeds 3 "${until[@]}" --env MountainCar-v0 LunarLander-v3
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

race() {
  local folder=$folder/race
  compare --algos rltools --seeds 3 --stop-at-target --max-cpu 20 --env Pendulum-v1
  compare --algos sbx_sac --seeds 3 --stop-at-target --max-cpu 150 --env Pendulum-v1
  # RLtools' defaults, whose step costs a twentieth of that of its authors' settings for MuJoCo.
  local small=rltools:ACTOR_HIDDEN_DIM=64,CRITIC_HIDDEN_DIM=64,ACTOR_BATCH_SIZE=100
  small+=,CRITIC_BATCH_SIZE=100,OPTIMIZER_ALPHA=1e-3,OPTIMIZER_EPSILON=1e-7,ALPHA=0.5
  compare --algos "$small" --seeds 1 -n 1000000 --stop-at-target --max-cpu 700 \
    --env HalfCheetah-v5 Hopper-v5 --target 5000 3000 --eval-episodes 5 --final-episodes 5
}

for part in ${parts[@]+"${parts[@]}"}; do "$part"; done
if [[ ${#parts[@]} -eq 0 ]]; then
  for inner in '' /harder /zoo /peers /race; do
    if [[ -f $folder$inner/runs.jsonl || -d $folder$inner/runs ]]; then
      folder=$folder$inner compare --report-only
    fi
  done
fi
for runs in held quick long; do
  "$python" -m protorefine benchmark --report-only -o "$folder/$runs.jsonl"
done
"$python" scripts/report_peers.py "$folder"
"$python" scripts/benchmark_features.py --report "$folder/features.jsonl"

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
