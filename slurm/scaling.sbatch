#!/bin/bash
# Runs meshckpt-bench on 1, 2, 4, ... ranks up to the whole allocation, then writes scaling.csv and scaling.svg.
#
#   sbatch --nodes=16 scaling.sbatch RESULTS_FOLDER PATH/meshckpt-bench --dir FOLDER_TO_TEST [ARGUMENT...]
#
# Strong scaling keeps the model as it is. Weak scaling grows it with the ranks. Submit from a folder that holds
# scaling_report.py, which needs matplotlib for the plot. These may be set when submitting:
#
#   SWEEPS        "strong weak"
#   FIRST_RANKS   1: the fewest ranks, which must have room for the model
#   SCALE         1: the model's --scale-bytes, and in the weak sweep each rank's share of it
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

# The CSV is renewed after each run, so a job that runs out of time still leaves one.
mkdir -p "$results"
files=()
for sweep in ${SWEEPS:-strong weak}; do
  for ranks in $(rank_counts); do
    case $sweep in
      strong) scale=${SCALE:-1} ;;
      weak) scale=$(awk "BEGIN { print ${SCALE:-1} * $ranks }") ;;
      *) echo "a sweep is strong or weak, not $sweep" >&2 && exit 1 ;;
    esac
    files+=("$results/$sweep-$ranks.json")
    srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
      --ntasks="$ranks" --nodes=$(((ranks + per_node - 1) / per_node)) \
      "$@" --scale-bytes "$scale" --json "${files[-1]}"
    python3 "$report" --csv "$results/scaling.csv" "${files[@]}"
  done
done
python3 "$report" --plot "$results/scaling.svg" "${files[@]}"
