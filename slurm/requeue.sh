# shellcheck shell=bash
# What the train-*.sbatch scripts share. Copy it with them, into the folder from which you submit.
#
#   MAX_STALLED_ATTEMPTS   the job gives up after this many attempts in a row that saved no new step (3)

say() { echo "[job $SLURM_JOB_ID, $(date +%T)] $*"; }

# Prints the name of the newest committed step of a run folder, or "none".
newest_step() {
  local path newest=
  for path in "$1"/step_*; do
    [[ ${path##*/} =~ ^step_[0-9]+$ ]] && newest+=${path##*/}$'\n'
  done
  printf %s "${newest:-none}" | sort -V | tail -n 1
}

# Fails if this job has restarted too often with nothing to show. It counts at the start of each attempt, so that it
# also sees the restarts that Slurm makes by itself, after a node failure or a preemption without warning.
check_progress() {
  local record=$1/.slurm-restarts now job='' before='' stalled=0
  now=$(newest_step "$1")
  [[ -f $record ]] && read -r job before stalled <"$record"
  if [[ $job == "$SLURM_JOB_ID" && $before == "$now" ]]; then stalled=$((stalled + 1)); else stalled=0; fi
  echo "$SLURM_JOB_ID $now $stalled" >"$record" || return
  if ((stalled >= ${MAX_STALLED_ATTEMPTS:-3})); then
    say "giving up: $stalled attempts in a row saved no new step"
    return 1
  fi
}

# Runs a launcher and returns its status. The warning reaches only this shell, and srun and mpirun both pass SIGUSR1
# on to every rank, where mpirun would answer SIGTERM by killing them.
run_forwarding_warnings() {
  local launcher status interrupted
  "$@" &
  launcher=$!
  trap 'interrupted=1; say "passing the warning on"; kill -USR1 "$launcher" 2>/dev/null' USR1 TERM
  while
    interrupted=
    wait "$launcher" && status=0 || status=$?
    [[ -n $interrupted ]]
  do :; done
  trap '' USR1 TERM
  return "$status"
}

# train_and_requeue RUN_FOLDER LAUNCHER...
# Runs the launcher, and requeues the job if, and only if, the Checkpointer of RUN_FOLDER made a preemption save.
train_and_requeue() {
  local run=$1 status=0
  shift
  mkdir -p "$run" && check_progress "$run" || return
  # Rank 0 writes this file once the save is durable. An exit status would not do: launchers make up their own.
  rm -f "$run/.preempted" || return

  say "attempt $((${SLURM_RESTART_COUNT:-0} + 1)), newest step: $(newest_step "$run")"
  run_forwarding_warnings "$@" || status=$?

  if [[ ! -f $run/.preempted ]]; then
    say "ended with status $status, newest step: $(newest_step "$run")"
    return "$status"
  fi
  # scancel sends SIGTERM too, and a cancelled job must stay cancelled.
  if [[ $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) == @(COMPLETING|CANCELLED) ]]; then
    say "saved $(<"$run/.preempted"); Slurm is ending this job"
    return "$status"
  fi
  say "saved $(<"$run/.preempted"); requeueing"
  scontrol requeue "$SLURM_JOB_ID"
}
