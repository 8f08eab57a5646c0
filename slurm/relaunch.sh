# shellcheck shell=bash
# What train-local.sbatch needs beside requeue.sh, which comes first. The meshckpt command must be on the PATH.
#
#   TASKS_PER_NODE    how many ranks each node runs, which share its CPUs equally
#   SECONDS_TO_SAVE   how long the program gets to answer a warning, before it is ended and its local tier drained (120)
#   WATCH_SECONDS     how often other nodes ask Slurm whether the node of this script is still there (20)

# Prints the nodes that this job still has, one on each line. With --no-kill, Slurm takes a failed node out of the job.
nodes_left() { scontrol show hostnames "$(squeue --noheader --jobs "${this_job:?}" --format %N)"; }

# srun_on_nodes_left SRUN_ARGUMENT...: its process becomes srun, so that signals reach that.
srun_on_nodes_left() {
  local nodes
  mapfile -t nodes < <(nodes_left)
  exec srun --nodelist="$(IFS=, && echo "${nodes[*]}")" --nodes="${#nodes[@]}" \
    --ntasks="$((${#nodes[@]} * TASKS_PER_NODE))" --ntasks-per-node="$TASKS_PER_NODE" \
    --cpus-per-task="$((SLURM_CPUS_ON_NODE / TASKS_PER_NODE))" --kill-on-bad-exit=1 "$@"
}

# If the node of the batch script fails, Slurm keeps a job with --no-kill on the other nodes, where nothing would run.
requeue_once_lost() {
  local nodes
  while sleep "${WATCH_SECONDS:-20}"; do
    nodes=$(nodes_left) || continue
    [[ -z $nodes ]] || grep -qxF "$1" <<<"$nodes" || scontrol requeue "$this_job"
  done
}

# Its process becomes a job step that does that on two other nodes.
watch_from_other_nodes() {
  local others
  mapfile -t others < <(nodes_left | grep -vxF "$SLURMD_NODENAME" | tail -n 2)
  ((${#others[@]} > 0)) || return 0
  export this_job
  export -f nodes_left requeue_once_lost
  exec srun --job-name=watch --overlap --no-kill --kill-on-bad-exit=0 --mpi=none --export=ALL --cpus-per-task=1 \
    --nodelist="$(IFS=, && echo "${others[*]}")" --nodes="${#others[@]}" --ntasks="${#others[@]}" --ntasks-per-node=1 \
    bash -c "trap '' USR1; requeue_once_lost $SLURMD_NODENAME"
}

# newest_step_of_both_tiers RUN_FOLDER LOCAL_DIR: as far as this node shows. Every node has a file of every local step.
newest_step_of_both_tiers() {
  {
    newest_step "$1"
    meshckpt ls "$1" --local-dir "$2" 2>/dev/null | awk '$2 == "ok" { printf "step_%08d\n", $1 }'
  } | sort -V | tail -n 1
}

# drain RUN_FOLDER LOCAL_DIR
drain() {
  say "draining the local tier"
  (srun_on_nodes_left meshckpt drain "$1" --local-dir "$2")
}

# train_and_relaunch RUN_FOLDER LOCAL_DIR SRUN_ARGUMENT...
# Runs the program, and after a failure again on the nodes that are left. Before the allocation ends, the newest step
# reaches the run folder: the program saves it, or else it is drained. After a warning the job is requeued.
train_and_relaunch() {
  if [[ -n ${SLURM_ARRAY_TASK_ID:-} && $1 == *'{task}'* ]]; then set -- "${@//'{task}'/$SLURM_ARRAY_TASK_ID}"; fi
  local run=$1 local_dir=$2 status=1 step watcher=''
  # shellcheck disable=SC2034  # run_forwarding_warnings uses them
  local seconds_to_save=${SECONDS_TO_SAVE:-120} warned_during_launch=''
  remember_warnings
  command -v meshckpt >/dev/null || { say "the meshckpt command is not on the PATH" && return 1; }
  check_settings TASKS_PER_NODE SECONDS_TO_SAVE WATCH_SECONDS || return
  check_run_folder "$run" && mkdir -p "$run" && rm -f "$run/.preempted" || return

  until [[ -n ${was_warned:-} ]]; do
    refresh_names "$run"
    step=$(newest_step_of_both_tiers "$run" "$local_dir")
    check_progress "$run" "$step" || break
    say "launching on $(nodes_left | paste -sd ,), newest step: $step"
    [[ -z $watcher ]] || kill "$watcher" 2>/dev/null
    watch_from_other_nodes </dev/null &>/dev/null &
    watcher=$!
    status=0
    run_forwarding_warnings "$run" srun_on_nodes_left "${@:3}" || status=$?
    if step=$(preempted_step "$run"); then
      requeue_unless_ending "$status" "saved $step"
      return
    fi
    ((status != 0)) || break
    say "failed with status $status"
  done

  # A program that has closed its Checkpointer leaves nothing to drain.
  drain "$run" "$local_dir" || status=$?
  if ((status != 0)) && [[ -n ${was_warned:-} ]]; then
    requeue_unless_ending "$status" "warned, newest step: $(newest_step "$run")"
  else
    say "ended with status $status, newest step: $(newest_step "$run")"
    return "$status"
  fi
}
