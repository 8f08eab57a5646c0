#!/bin/bash
# Runs the training scripts of slurm/, as they are, inside scripts/with-cluster: see scripts/suites/slurm.
#
#   train_test.sh FOLDER_OF_THE_PROGRAMS [PATTERN_OF_THE_CASES_TO_RUN]
set -euo pipefail
PATH=$(realpath "${1:?give the folder that holds meshckpt and meshckpt-train}"):$PATH
pattern=${2:-}
tests=$(realpath "$(dirname "$0")")
work=$CLUSTER_SHARED
export LAST_STEP=80
# shellcheck source=mpi_tests/slurm/jobs.sh
source "$tests/jobs.sh"
# shellcheck source=mpi_tests/slurm/resuming.sh
source "$tests/resuming.sh"
# shellcheck source=mpi_tests/slurm/ending.sh
source "$tests/ending.sh"

report_case() {
  if (($? == 0)); then
    echo "ok      $case_name, at $SECONDS s"
  else
    echo "FAILED  $case_name"$'\n'"$(grep -v ^step log* | tail -n 40 && scontrol --oneliner show job "$job")"
    exit 1
  fi
}

# Each case runs beside the others, in a folder to which the scripts are copied as a user would.
started=()
start() {
  local case_name=$* folder=$work/${#started[@]}
  [[ $case_name =~ $pattern ]] || return 0
  mkdir "$folder" && cp "$tests"/../../slurm/{requeue.sh,train-*.sbatch} "$tests/trainer" "$folder"
  (
    cd "$folder"
    trap report_case EXIT
    "$@"
  ) &
  started+=($!)
}

failed=0 finished=0
finish_cases() {
  while ((finished < ${#started[@]})); do wait "${started[finished++]}" || failed=1; done
}

mkdir "$work/undisturbed"
(cd "$work/undisturbed" && SLURM_RESTART_COUNT=1 timeout 150 mpirun -n 4 "$tests/trainer" | grep '^step' >losses)
expect test "$(wc -l <"$work/undisturbed/losses")" = "$LAST_STEP"

# In groups, since ranks that wait for each other spin, and too many would make every step slow.
start resumes_after_the_time_limit_warning
start resumes_after_a_node_crashes train-srun.sbatch direct "NODE FAILURE\|failed with status"
start resumes_after_a_node_crashes train-mpirun.sbatch collective "failed with status"
start resumes_after_a_rank_dies_if_allowed train-srun.sbatch
start saves_and_resumes_when_preempted_under_srun
start resumes_when_preempted_under_mpirun
start fails_in_the_attempt_after_a_preemption
start ignores_the_preemption_of_an_earlier_job
start waits_for_a_note_that_shows_late
start gives_up_without_progress
start accepts_an_odd_folder_that_holds_steps
start leaves_the_placeholder_alone_unless_asked
for launcher in srun mpirun; do
  start refuses_a_wrong_folder "train-$launcher.sbatch"
  start gives_up_after_the_allowed_failures "train-$launcher.sbatch"
  start ends_when_a_rank_dies "train-$launcher.sbatch"
  start stays_cancelled "train-$launcher.sbatch"
done
finish_cases

start resumes_after_a_signal train-srun.sbatch collective --batch --signal=TERM
start resumes_after_a_signal train-srun.sbatch direct --signal=TERM
start resumes_after_a_signal train-srun-gpu.sbatch direct --batch --signal=USR1
start resumes_after_a_signal train-mpirun.sbatch direct --batch --signal=USR1
start resumes_after_a_signal train-mpirun-gpu.sbatch collective --batch --signal=USR1
start resumes_when_rank_0_is_on_another_host
start requeues_only_the_warned_task_of_an_array train-srun.sbatch collective
start requeues_only_the_warned_task_of_an_array train-mpirun.sbatch direct
finish_cases

for launcher in srun mpirun; do
  start survives_a_warning_before_requeue_sh_is_read "train-$launcher.sbatch"
  start survives_a_warning_that_kills_the_launcher "$launcher"
  start survives_a_warning_that_kills_the_ranks "train-$launcher.sbatch"
  start repeats_a_warning_that_the_ranks_dropped "train-$launcher.sbatch"
done
finish_cases

start follows_the_sites_choice_of_mpi
finish_cases
((finished > 0)) || die "no case matches $pattern"
((failed == 0))
