#!/bin/bash
# Runs slurm/scaling.sbatch, as it is, inside scripts/with-cluster: see scripts/suites/scaling.
#
#   scaling_test.sh FOLDER_OF_MESHCKPT_BENCH FOLDER_TO_KEEP_THE_REPORTS_IN
set -euo pipefail
PATH=$(realpath "${1:?give the folder that holds meshckpt-bench}"):$PATH
kept=${2:?give a folder for the reports}
tests=$(realpath "$(dirname "$0")")
# shellcheck source=mpi_tests/slurm/jobs.sh
source "$tests/jobs.sh"

cd "$CLUSTER_SHARED"
cp "$tests"/../../slurm/scaling{.sbatch,_report.py} .
trap '(($? == 0)) || tail -v -n 40 "$log" >&2' EXIT
export SCALE=0.002
small=(--dir scratch --scale-tensors 0.05 --repeats 2)

# Prints "SWEEP RANKS NODES, " for each row of a figure whose median lies within its spread.
points_with() {
  awk -F , -v figure="$1" '$3 == figure && 0 < $7 && $7 <= $6 && $6 <= $8 && $7 < $8 {
    printf "%s %s %s, ", $1, $4, $9
  }' results/scaling.csv
}

sizes_in() { awk -F , -v sweep="$1" '$1 == sweep { print $5 }' results/scaling.csv | sort -u | wc -l; }

sweeps_over_ranks_and_nodes() {
  log=sweeps.log
  submit scaling.sbatch results meshckpt-bench "${small[@]}" --measure raw,save,restore
  expect_end COMPLETED 0
  local figure columns=sweep,case,figure,ranks,bytes,seconds,least_seconds,most_seconds,nodes
  expect test "$(head -n 1 results/scaling.csv)" = $columns
  for figure in save restore raw_write raw_read raw_read_best; do
    expect test "$(points_with $figure)" = "strong 1 1, strong 2 1, strong 4 2, weak 1 1, weak 2 1, weak 4 2, "
  done
  expect test "$(sizes_in strong) $(sizes_in weak)" = "1 3"
  # Matplotlib keeps each text in a comment, and draws the bars as a collection of lines.
  expect grep -qF '<!-- (2) -->' results/scaling.svg
  expect grep -q LineCollection results/scaling.svg
  mkdir -p "$kept" && cp results/* "$kept"
}

# The folder still has the first job's results, which must not stand in for the failed point.
goes_on_past_a_failed_point() {
  log=failure.log
  # shellcheck disable=SC2016  # the ranks expand it
  SWEEPS=strong submit scaling.sbatch results bash -c '((SLURM_NTASKS != 2)) && exec meshckpt-bench "$@"' bench \
    "${small[@]}" --measure save
  expect_end FAILED 0
  await logged "these points failed, and are left out: strong-2$"
  expect test "$(points_with save)" = "strong 1 1, strong 4 2, "
  expect test ! -e results/strong-2.json -a -s results/scaling.svg
}

goes_on_past_a_point_that_hangs() {
  log=hang.log
  POINT_SECONDS=1 FIRST_RANKS=4 submit scaling.sbatch no-results bash -c 'exec sleep 600'
  expect_end FAILED 0
  await logged "these points failed, and are left out: strong-4 weak-4$"
}

measures_everything_on_two_hosts() {
  log=everything.log
  timeout 200 mpirun --host node1:2,node2:2 -n 4 "$(command -v meshckpt-bench)" "${small[@]}" --scale-bytes "$SCALE" \
    --warm-up --measure raw,save,restore,stall,idle,frozen,hdf5 --raw shared,per-rank,shared-plain,per-rank-plain \
    --writer collective,direct --restore-layout tp --json everything.json >"$log" 2>&1
  expect logged "4 ranks on cpu, 2 nodes"
  expect logged "^| fsdp → tp, direct | [0-9.]* ([0-9.]*–[0-9.]*) |"
  expect logged "A call that does not save: .* (.*–.*) µs"
  python3 - <<'END'
import json
with open("everything.json") as file:
    run = json.load(file)
assert (run["ranks"], run["nodes"], len(run["raw_read_samples"])) == (4, 2, 4), run
figures = "save restore raw_write raw_read stall stall_borrowed idle_call frozen_save hdf5_save hdf5_restore"
for figure in figures.split():
    least, most = run["cases"][0]["spread"][figure]
    assert 0 < least <= run["cases"][0][figure] <= most, figure
assert max(run["cases"][0]["samples"]["frozen_written_share"]) < 0.5, run["cases"][0]["samples"]
END
  expect test -z "$(ls -A scratch)"
}

for case_name in sweeps_over_ranks_and_nodes goes_on_past_a_failed_point goes_on_past_a_point_that_hangs \
  measures_everything_on_two_hosts; do
  "$case_name"
  echo "ok      $case_name, at $SECONDS s"
done
