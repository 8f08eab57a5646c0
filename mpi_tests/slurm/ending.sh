# shellcheck shell=bash
# The cases in which a job must end, and not be requeued again.
# shellcheck disable=SC2154  # jobs.sh sets job and log

ends_when_a_rank_dies() {
  submit "$1" run ./trainer
  await logged '^step'
  kill_rank 2
  expect_end FAILED 0
}

# With short steps, since Slurm kills the job soon after.
stays_cancelled() {
  MAX_REQUEUES_AFTER_FAILURE=1 NAME_CACHE_SECONDS=1 submit "$1" run \
    ./trainer --pause-ms 200 --steps 100000 --save-every 50
  await logged '^step'
  scancel "$job"
  await logged "Slurm is ending this job"
  expect_end CANCELLED 0
  [[ $1 == *mpirun* ]] || expect logged "saved step_"
}

ignores_the_preemption_of_an_earlier_job() {
  mkdir run && echo step_00000007 >run/.preempted
  submit train-srun.sbatch run true
  expect_end COMPLETED 0
}

# Stands in for a client that shows the note only some time after the launcher has ended.
waits_for_a_note_that_shows_late() {
  NAME_CACHE_SECONDS=100 submit train-srun.sbatch run echo ended
  await logged ended
  await has_no_step
  echo step_00000007 >run/.preempted
  await logged "saved step_00000007; requeueing"
  scancel "$job"
}

has_no_step() { ! squeue --noheader --steps --jobs "$job" --format %i | grep -qx "$job.0"; }

gives_up_without_progress() {
  MAX_STALLED_ATTEMPTS=2 NAME_CACHE_SECONDS=0 submit train-srun.sbatch run sleep 600
  for attempt in 1 2 3; do
    await logged "attempt $attempt,"
    # Progress in the first attempt, and none in the next two.
    mkdir -p run/step_00000001
    scontrol requeue "$job"
  done
  expect_end FAILED 3
  await logged "giving up: 2 attempts"
}

# Every attempt saves a step, so only the bound on failures can end it. The tasks share a folder, but not a count.
gives_up_after_the_allowed_failures() {
  # shellcheck disable=SC2016  # the ranks expand it
  MAX_REQUEUES_AFTER_FAILURE=2 NAME_CACHE_SECONDS=0 log=log-%a submit --array=1-2 "$1" run \
    bash -c 'mkdir -p "run/step_$((SLURM_RESTART_COUNT + 1))"; exit 7'
  local array=$job task
  for task in 1 2; do
    job=${array}_$task log=log-$task
    expect_end FAILED 2
    await logged "giving up: the program has failed 3 times"
  done
}

# expect_refusal ADVICE SCRIPT RUN_FOLDER: the job fails, and leaves nothing but its log.
expect_refusal() {
  local before
  rm -f "$log"
  before=$(find . | sort)
  submit "$2" "$3" touch started
  expect_end FAILED 0
  await logged "$1"
  expect test "$(find . ! -name "$log" | sort)" = "$before"
}

# shellcheck disable=SC2088  # the literal ~ is the point
refuses_a_wrong_folder() {
  mkdir -p run/step_00000005 && touch run/step_00000005/state.h5
  expect_refusal "give the folder that holds the step_N folders" "$1" run/step_00000005
  expect_refusal "give a folder on a file system that all nodes share" "$1" s3://bucket/run
  expect_refusal "give the full path" "$1" '~/run'
  MAX_REQUEUES_AFTER_FAILURE=yes expect_refusal "must be a whole number" "$1" new
}

# shellcheck disable=SC2088  # likewise
accepts_an_odd_folder_that_holds_steps() {
  local run
  mkdir both && touch both/state.h5
  for run in both s3://bucket/run '~/run'; do
    mkdir -p "./$run/step_00000005"
    NAME_CACHE_SECONDS=0 submit train-srun.sbatch "$run" true
    expect_end COMPLETED 0
    expect test -f "./$run/.slurm-restarts"
  done
}

leaves_the_placeholder_alone_unless_asked() {
  NAME_CACHE_SECONDS=0 submit train-srun.sbatch 'run-{task}' echo 'no array: {task}'
  expect_end COMPLETED 0
  await logged 'no array: {task}'
  NAME_CACHE_SECONDS=0 submit --array=3 train-srun.sbatch run echo 'one folder: {task}'
  expect_end COMPLETED 0
  await logged 'one folder: {task}'
}

# expect_mpi_plugin NAME SCRIPT
expect_mpi_plugin() {
  log=log-$((++submitted))
  # shellcheck disable=SC2016  # the ranks expand it
  NAME_CACHE_SECONDS=0 submit "$2" run bash -c 'echo "plugin ${PMIX_RANK:+pmix}${PMI_FD:+pmi2}."'
  expect_end COMPLETED 0
  await logged "^plugin $1\."
}

set_mpi_default() {
  sed -i "s/^MpiDefault=.*/MpiDefault=$1/" "$SLURM_CONF"
  scontrol reconfigure
}

# It changes the site's settings, and so runs alone.
follows_the_sites_choice_of_mpi() {
  local submitted=0
  set_mpi_default pmi2
  expect_mpi_plugin pmi2 train-srun.sbatch
  expect_mpi_plugin pmi2 train-srun-gpu.sbatch
  SLURM_MPI_TYPE=pmix expect_mpi_plugin pmix train-srun.sbatch
  set_mpi_default none
  expect_mpi_plugin pmix train-srun.sbatch
  SLURM_MPI_TYPE=pmi2 expect_mpi_plugin pmi2 train-srun.sbatch
}
