# shellcheck shell=bash
# What the train-*.sbatch scripts share. Copy it with them, into the folder from which you submit.
#
#   MAX_STALLED_ATTEMPTS         the job gives up after this many attempts in a row that saved no new step (3)
#   MAX_REQUEUES_AFTER_FAILURE   how often a job is requeued after its program failed, as when a node crashes (0)
#   NAME_CACHE_SECONDS           how long a file that another node has made may take to show on this one (5)

# Until there is a launcher to pass it to, a warning is only remembered.
remember_warnings() { trap 'was_warned=1' USR1 TERM; }
remember_warnings

# One task of an array has the array's ID as its SLURM_JOB_ID, and Slurm's commands take that to mean every task.
this_job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || this_job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

say() { printf '[job %s, %(%T)T] %s\n' "$this_job" -1 "$*"; }

# Prints one of squeue's fields for this job.
job_field() { squeue --noheader --jobs "$this_job" --Format "$1:40" | tr -d ' '; }

# srun follows SLURM_MPI_TYPE, or else the site's MpiDefault. With neither, each rank would be an MPI job of its own.
use_pmix_unless_mpi_is_chosen() {
  if [[ -z ${SLURM_MPI_TYPE:-} ]] && scontrol show config | grep -E '^MpiDefault *= (none|\(null\))$' >/dev/null; then
    export SLURM_MPI_TYPE=pmix
  fi
}

# Prints the name of the newest committed step of a run folder, or "none".
newest_step() {
  local path newest=
  for path in "$1"/step_*; do
    [[ ${path##*/} =~ ^step_[0-9]+$ ]] && newest+=${path##*/}$'\n'
  done
  printf %s "${newest:-none}" | sort -V | tail -n 1
}

# check_settings NAME...: those, and the ones that every script has.
check_settings() {
  local name
  for name in MAX_STALLED_ATTEMPTS NAME_CACHE_SECONDS "$@"; do
    [[ ${!name:-0} =~ ^(0|[1-9][0-9]*)$ ]] && continue
    say "$name must be a whole number, not '${!name}'"
    return 1
  done
}

# Refuses what a Checkpointer would refuse, before anything is written there.
check_run_folder() {
  [[ $(newest_step "$1") == none ]] || return 0
  if [[ -e $1/state.h5 ]]; then
    say "$1 is one checkpoint, not a run folder: give the folder that holds the step_N folders, or a new one"
  elif [[ $1 =~ ^[A-Za-z][A-Za-z0-9+.-]*:// ]]; then
    say "$1 is a URL, not a run folder: give a folder on a file system that all nodes share"
  elif [[ $1 == '~'* ]]; then
    say "$1 starts with a ~ that no shell has expanded: give the full path, or write \$HOME"
  else
    return 0
  fi
  return 1
}

# A change to a folder makes NFS forget which names it found missing there, which it otherwise keeps for up to a minute.
refresh_names() {
  local probe
  probe=$(mktemp "$1/.slurm-probe-XXXXXX" 2>/dev/null) || return 0
  rm -f "$probe"
}

# Prints the step of the preemption save, or fails if there was none. Rank 0 writes the note once the save is durable.
# An exit status would not do: launchers make up their own. Rank 0 may be on another node, so one look is not enough.
preempted_step() {
  local looks_left=${NAME_CACHE_SECONDS:-5}
  refresh_names "$1"
  until grep -s . "$1/.preempted"; do
    ((looks_left-- > 0)) || return
    sleep 1
  done
}

# The restart record is one line: the job, the newest step when its attempt began, the attempts in a row before that
# one which saved no new step, and its requeues after a failure. Each task of an array has its own.
restart_record() { echo "$1/.slurm-restarts${SLURM_ARRAY_TASK_ID:+-$SLURM_ARRAY_TASK_ID}"; }

# check_progress RUN_FOLDER [NEWEST_STEP]
# Fails if this job has restarted too often with nothing to show. It counts at the start of each attempt, so that it
# also sees the restarts that Slurm makes by itself, after a node failure or a preemption without warning.
check_progress() {
  local record now job='' before='' stalled=0 failures=0
  record=$(restart_record "$1")
  now=${2:-$(newest_step "$1")}
  [[ -f $record ]] && read -r job before stalled failures <"$record"
  [[ $job == "$this_job" ]] || before='' failures=0
  if [[ $before == "$now" ]]; then stalled=$((stalled + 1)); else stalled=0; fi
  echo "$this_job $now $stalled ${failures:-0}" >"$record" || return
  if ((stalled >= ${MAX_STALLED_ATTEMPTS:-3})); then
    say "giving up: $stalled attempts in a row saved no new step"
    return 1
  fi
}

# Counts a failure of the program, and succeeds if the job may be requeued for it.
count_failure() {
  local record job before stalled failures allowed=${MAX_REQUEUES_AFTER_FAILURE:-0}
  ((allowed > 0)) || return
  record=$(restart_record "$1")
  read -r job before stalled failures <"$record" || return
  if ((failures >= allowed)); then
    say "giving up: the program has failed $((failures + 1)) times"
    return 1
  fi
  echo "$job $before $stalled $((failures + 1))" >"$record"
}

# A Checkpointer signs the run folder as its writer, by which time every rank has its signal handlers.
current_writer() { cat "$1/.writer" 2>/dev/null || true; }

# has_new_writer RUN_FOLDER EARLIER_WRITER
has_new_writer() {
  local writer
  writer=$(current_writer "$1")
  [[ -n $writer && $writer != "$2" ]]
}

# The trap of run_forwarding_warnings, whose variables it uses. The warning reaches only this shell, and srun and mpirun
# both pass SIGUSR1 on to every rank, where mpirun would answer SIGTERM by killing them. A launcher or a rank that is
# still starting may drop the signal, so it is sent again once they are ready; or die of it, which costs no training.
pass_warning_on() {
  if [[ -z $warned_during_launch ]] && ! has_new_writer "$run" "$earlier_writer"; then
    warned_during_launch=1
    {
      until has_new_writer "$run" "$earlier_writer"; do sleep 1; done
      kill -USR1 "$launcher"
    } 2>/dev/null &
    repeater=$!
  fi
  if [[ -n ${seconds_to_save:-} && -z $timer ]]; then
    { sleep "$seconds_to_save" && kill -TERM "$launcher"; } &>/dev/null &
    timer=$!
  fi
  was_warned=1
  kill -USR1 "$launcher" 2>/dev/null || true
  say "passing the warning on"
}

# run_forwarding_warnings RUN_FOLDER LAUNCHER...: returns the launcher's status, and may set warned_during_launch.
# If seconds_to_save is set, it ends the launcher that long after a warning.
run_forwarding_warnings() {
  local run=$1 earlier_writer launcher repeater='' timer='' status interrupted
  earlier_writer=$(current_writer "$run")
  if [[ -n ${was_warned:-} ]]; then
    warned_during_launch=1
    return 1
  fi
  "${@:2}" &
  launcher=$!
  trap 'interrupted=1; pass_warning_on' USR1 TERM
  [[ -z ${was_warned:-} ]] || pass_warning_on
  while
    interrupted=
    wait "$launcher" && status=0 || status=$?
    [[ -n $interrupted ]]
  do :; done
  remember_warnings
  [[ -z $repeater ]] || kill "$repeater" 2>/dev/null
  [[ -z $timer ]] || kill "$timer" 2>/dev/null
  return "$status"
}

# requeue_unless_ending STATUS REASON: scancel sends SIGTERM too, and a cancelled job must stay cancelled.
requeue_unless_ending() {
  if [[ $(job_field State) == @(COMPLETING|CANCELLED) ]]; then
    say "$2; Slurm is ending this job"
    return "$1"
  fi
  say "$2; requeueing"
  scontrol requeue "$this_job"
}

# train_and_requeue RUN_FOLDER LAUNCHER...
# Runs the launcher, and requeues the job if the Checkpointer of RUN_FOLDER made a preemption save, or if a warning or a
# preemption ended the program before it could. In an array, a {task} in RUN_FOLDER becomes the task's index, and then
# so does each one in the launcher's arguments.
train_and_requeue() {
  if [[ -n ${SLURM_ARRAY_TASK_ID:-} && $1 == *'{task}'* ]]; then set -- "${@//'{task}'/$SLURM_ARRAY_TASK_ID}"; fi
  local run=$1 status=0 warned_during_launch='' step
  remember_warnings
  check_settings MAX_REQUEUES_AFTER_FAILURE && check_run_folder "$run" && mkdir -p "$run" || return
  refresh_names "$run"
  check_progress "$run" && rm -f "$run/.preempted" || return

  step=$(newest_step "$run")
  say "attempt $((${SLURM_RESTART_COUNT:-0} + 1)), newest step: $step"
  run_forwarding_warnings "$@" || status=$?

  if step=$(preempted_step "$run"); then
    requeue_unless_ending "$status" "saved $step"
  elif ((status != 0)) && [[ -n $warned_during_launch ]]; then
    requeue_unless_ending "$status" "warned before the training began"
  elif ((status != 0)) && [[ $(job_field PreemptTime) == *[0-9]* ]]; then
    # Slurm requeues a preempted job only if it outlasts the grace time.
    requeue_unless_ending "$status" "preempted before it could save"
  elif ((status != 0)) && count_failure "$run"; then
    requeue_unless_ending "$status" "failed with status $status"
  else
    say "ended with status $status, newest step: $(newest_step "$run")"
    return "$status"
  fi
}
