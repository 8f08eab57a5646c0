#!/bin/bash
# Runs meshckpt-bench on 1, 2, 4, ... ranks up to the whole allocation, then writes scaling.csv and scaling.svg.
# It goes on past a point that fails, and names all such points when it fails at the end.
#
#   sbatch --nodes=16 scaling.sbatch RESULTS_FOLDER PATH/meshckpt-bench --dir FOLDER_TO_TEST [ARGUMENT...]
#
# Strong scaling keeps the model as it is. Weak scaling grows it with the ranks. Submit from a folder that holds
# scaling_report.py, which needs matplotlib for the plot. These may be set when submitting:
#
#   SWEEPS          "strong weak"
#   FIRST_RANKS     1: the fewest ranks, which must have room for the model
#   SCALE           1: the model's --scale-bytes, and in the weak sweep each rank's share of it
#   POINT_SECONDS   0: if more, a point that takes longer than this is ended, and has failed
#SBATCH --job-name=scaling
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=2
#SBATCH --time=02:00:00
set -euo pipefail
: "${2:?give the results folder, then meshckpt-bench and its arguments}"
results=$1
shift
report=$SLURM_SUBMIT_DIR/scaling_report.py
[[ -f $report ]] || { echo "submit from a folder that holds scaling_report.py" >&2 && exit 1; }
per_node=$(((SLURM_NTASKS + SLURM_JOB_NUM_NODES - 1) / SLURM_JOB_NUM_NODES))

rank_counts() {
  for ((ranks = ${FIRST_RANKS:-1}; ranks > 0 && ranks < SLURM_NTASKS; ranks *= 2)); do echo "$ranks"; done
  echo "$SLURM_NTASKS"
}

# Rank 0 may have written the file on another node, and this one shows it only once its cache expires.
await_file() {
  local give_up=$((SECONDS + 75))
  until [[ -s $1 ]]; do
    ((SECONDS < give_up)) || { echo "$1 did not appear; all nodes must share the results folder" >&2 && return 1; }
    sleep 1
  done
}

# measure FILE RANKS SCALE BENCHMARK...: the draft has a name that no node can have cached from an earlier job.
measure() {
  local draft=$1.$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
  rm -f "$1" &&
    timeout --foreground "${POINT_SECONDS:-0}" srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
      --ntasks="$2" --nodes=$((($2 + per_node - 1) / per_node)) "${@:4}" --scale-bytes "$3" --json "$draft" &&
    await_file "$draft" && mv "$draft" "$1"
}

for sweep in ${SWEEPS:-strong weak}; do
  [[ $sweep == strong || $sweep == weak ]] || { echo "a sweep is strong or weak, not $sweep" >&2 && exit 1; }
done
# srun follows SLURM_MPI_TYPE, or else the site's MpiDefault. With neither, each rank would be an MPI job of its own.
if [[ -z ${SLURM_MPI_TYPE:-} ]] && scontrol show config | grep -E '^MpiDefault *= (none|\(null\))$' >/dev/null; then
  export SLURM_MPI_TYPE=pmix
fi

# The CSV is renewed after each run, so a job that runs out of time still leaves one.
mkdir -p "$results"
rm -f "$results"/scaling.{csv,svg}
files=() failed=() status=0
for sweep in ${SWEEPS:-strong weak}; do
  for ranks in $(rank_counts); do
    scale=${SCALE:-1}
    [[ $sweep == strong ]] || scale=$(awk "BEGIN { print $scale * $ranks }")
    if measure "$results/$sweep-$ranks.json" "$ranks" "$scale" "$@"; then
      files+=("$results/$sweep-$ranks.json")
      python3 "$report" --csv "$results/scaling.csv" "${files[@]}"
    else
      failed+=("$sweep-$ranks")
      echo "$sweep-$ranks failed; going on" >&2
    fi
  done
done
((${#files[@]} == 0)) || python3 "$report" --plot "$results/scaling.svg" "${files[@]}" || status=$?
((${#failed[@]} == 0)) || { echo "these points failed, and are left out: ${failed[*]}" >&2 && exit 1; }
exit "$status"
