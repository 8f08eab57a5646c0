# shellcheck shell=bash
# The cases in which a training job is disturbed, and must end as an undisturbed one does.
# shellcheck disable=SC2154  # jobs.sh and train_test.sh set job, log and work

# Every step has the loss of a run that was never stopped, and the last checkpoint has its bits.
expect_same_as_undisturbed() {
  await logged "finished at step $LAST_STEP"
  expect cmp <(grep '^step' "$log" | sort -u) "$work/undisturbed/losses"
  expect meshckpt diff "${1:-run}" "$work/undisturbed/run" >/dev/null
}

# expect_resumed_from_its_last_step [RUN_FOLDER]: no step is trained twice.
expect_resumed_from_its_last_step() {
  expect_end COMPLETED 1
  expect_same_as_undisturbed "$@"
  expect logged "saved step_[0-9]*; requeueing"
  expect logged "resuming at step $(grep -oP 'preempted at step \K\d+' "$log") "
  expect cmp <(grep '^step' "$log") "$work/undisturbed/losses"
}

expect_requeued_because() {
  expect_end COMPLETED 1
  expect_same_as_undisturbed
  expect logged "$1; requeueing"
}

# resumes_after_a_signal SCRIPT WRITER SCANCEL_OPTION...
resumes_after_a_signal() {
  submit "$1" run ./trainer --writer "$2"
  await logged '^step'
  expect test "$(cut -d ' ' -f 1 rank-* | sort -u | xargs)" = "node1 node2"
  scancel "${@:3}" "$job"
  expect_resumed_from_its_last_step
}

# With a limit of two minutes, the script's own warning is due at once. Slurm looks every 30 seconds, so the warning may
# find the job in any state.
resumes_after_the_time_limit_warning() {
  submit --time=2 train-srun.sbatch run ./trainer --writer direct
  await logged "passing the warning on\|requeueing"
  scontrol update JobId="$job" TimeLimit=60
  await logged requeueing
  if logged "saved step"; then
    expect_resumed_from_its_last_step
  else
    expect_requeued_because "warned before the training began"
  fi
}

# A user's own script, with no trap of its own. The batch shell's host has just found the note missing.
resumes_when_rank_0_is_on_another_host() {
  cat >own.sbatch <<'END'
#!/bin/bash
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
source "$SLURM_SUBMIT_DIR/requeue.sh"
while sleep 0.2; do ls run run/.preempted || true; done >/dev/null 2>&1 &
train_and_requeue "$1" srun --mpi=pmix --nodes=1 --nodelist=node2 --ntasks=4 --ntasks-per-node=4 "${@:2}"
END
  submit --ntasks-per-node=4 own.sbatch run ./trainer --writer collective
  await logged '^step'
  expect test "$(field BatchHost) $(cut -d ' ' -f 1 rank-0)" = "node1 node2"
  scancel --batch --signal=USR1 "$job"
  expect_resumed_from_its_last_step
}

survives_a_warning_before_requeue_sh_is_read() {
  mv requeue.sh real-requeue.sh
  cat >requeue.sh <<'END'
((${SLURM_RESTART_COUNT:-0} > 0)) || kill -USR1 $$
source real-requeue.sh
END
  submit "$1" run ./trainer
  expect_requeued_because "warned before the training began"
}

# survives_a_warning_that_kills_the_launcher LAUNCHER
survives_a_warning_that_kills_the_launcher() {
  mkdir slow
  cat >"slow/$1" <<END
#!/bin/bash
((\${SLURM_RESTART_COUNT:-0} > 0)) || { echo launching && exec sleep 600; }
PATH=\${PATH#*:} exec $1 "\$@"
END
  chmod +x "slow/$1"
  PATH=$PWD/slow:$PATH submit "train-$1.sbatch" run ./trainer
  await logged launching
  scancel --batch --signal=USR1 "$job"
  expect_requeued_because "warned before the training began"
}

all_ranks_logged() { [[ $(grep -cs -- "^$1" "$log") == 4 ]]; }

survives_a_warning_that_kills_the_ranks() {
  BEFORE_TRAINING='echo loading; exec sleep 600' submit "$1" run ./trainer
  await all_ranks_logged loading
  scancel --batch --signal=USR1 "$job"
  expect_requeued_because "warned before the training began"
}

# Each rank swallows one warning, and only then starts the program. The folder has an earlier job's signature.
repeats_a_warning_that_the_ranks_dropped() {
  mkdir run && echo "an earlier job" >run/.writer
  # shellcheck disable=SC2016  # the ranks expand it
  BEFORE_TRAINING='trap dropped=1 USR1; echo loading; until [[ $dropped ]]; do sleep 1; done' submit "$1" run ./trainer
  await all_ranks_logged loading
  scancel --batch --signal=USR1 "$job"
  expect_resumed_from_its_last_step
}

# Waits for the other cases on these nodes, since one urgent job preempts them all.
be_preempted() {
  if meet preemption 3; then
    sbatch --quiet --partition=urgent --nodelist=node3,node4 --nodes=2 --exclusive --output=/dev/null --wrap=true
  fi
}

saves_and_resumes_when_preempted_under_srun() {
  submit_to node3,node4 train-srun.sbatch run ./trainer --writer collective
  await logged '^step'
  be_preempted
  expect_resumed_from_its_last_step
}

# Slurm's SIGTERM ends mpirun's daemons, and so the job goes back to its last regular save.
resumes_when_preempted_under_mpirun() {
  submit_to node3,node4 train-mpirun.sbatch run ./trainer --writer collective
  await logged '^step  *4 '
  be_preempted
  expect_requeued_because "\(preempted before it could save\|saved step_[0-9]*\)"
  expect logged "resuming at step"
}

# The preemption excuses only the attempt that it ended.
fails_in_the_attempt_after_a_preemption() {
  # shellcheck disable=SC2016  # the ranks expand it
  submit_to node3,node4 train-srun.sbatch run bash -c '((SLURM_RESTART_COUNT)) && exit 7; echo loading; exec sleep 600'
  await all_ranks_logged loading
  be_preempted
  expect_end FAILED 1
  await logged "ended with status"
  expect logged "preempted before it could save; requeueing"
}

# resumes_after_a_node_crashes SCRIPT WRITER CAUSE: mpirun fails at once. Under srun the other ranks wait for the lost
# ones, until Slurm misses the node and requeues the job itself.
resumes_after_a_node_crashes() {
  MAX_REQUEUES_AFTER_FAILURE=1 submit_to node1,node5 "$1" run ./trainer --writer "$2"
  # A save waits for the one before it, so by this step one is committed.
  await logged '^step  *4 '
  if meet crash 2; then crash-host node5; fi
  # It waits for the dead node, which it asked for by name.
  await job_is 'PENDING|FAILED'
  scontrol update JobId="$job" ReqNodeList=node1,node2
  expect_end COMPLETED 1
  expect_same_as_undisturbed
  expect logged "resuming at step"
  expect logged "$3"
}

resumes_after_a_rank_dies_if_allowed() {
  MAX_REQUEUES_AFTER_FAILURE=1 submit "$1" run ./trainer
  await logged '^step  *4 '
  kill_rank 2
  expect_requeued_because "failed with status [0-9]*"
  expect logged "resuming at step"
}

# Task 1 is over, task 2 is cancelled and task 3 is training, when task 4 is warned. It has the array's own job ID.
requeues_only_the_warned_task_of_an_array() {
  # shellcheck disable=SC2016  # the ranks expand it
  BEFORE_TRAINING='((SLURM_ARRAY_TASK_ID > 1)) || exit 0' log=log-%a \
    submit --array=1-4 "$1" 'run-{task}' ./trainer --dir 'run-{task}' --writer "$2"
  local array=$job task
  job=${array}_1 expect_end COMPLETED 0
  scancel "${array}_2"
  job=${array}_2 expect_end CANCELLED 0
  for task in 3 4; do log=log-$task await logged '^step'; done
  local running_since
  running_since=$(job=${array}_3 field StartTime)

  job=${array}_4 log=log-4
  expect test "$(field JobId)" = "$array"
  scancel --batch --signal=USR1 "$job"
  await logged "attempt 2,"
  job=${array}_3 expect job_is RUNNING
  expect test "$(job=${array}_3 field StartTime)" = "$running_since"
  scancel "${array}_3"
  expect_resumed_from_its_last_step run-4
  job=${array}_1 expect_end COMPLETED 0
  job=${array}_2 expect_end CANCELLED 0
  job=${array}_3 expect_end CANCELLED 0
  expect test ! -e 'run-{task}' -a ! -e run
}
