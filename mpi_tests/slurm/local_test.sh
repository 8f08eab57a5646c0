#!/bin/bash
# Runs slurm/train-local.sbatch, as it is, on node2 to node5 of scripts/with-cluster: see scripts/suites/slurm.
#
#   local_test.sh FOLDER_OF_THE_PROGRAMS
set -euo pipefail
PATH=$(realpath "${1:?give the folder that holds meshckpt and meshckpt-train}"):$PATH
tests=$(realpath "$(dirname "$0")")
# shellcheck source=mpi_tests/slurm/jobs.sh
source "$tests/jobs.sh"

hosts=(node2 node3 node4 node5)
trainer=(meshckpt-train --model-parallel 2 --hidden 1024 --log-every 1 --save-every 1000000)
locally=(--local-dir /dev/shm --local-every 1)
endless=("${trainer[@]}" "${locally[@]}" --dir run --steps 1000000 --pause-ms 100)
export TASKS_PER_NODE=2 NAME_CACHE_SECONDS=0 SECONDS_TO_SAVE=1 WATCH_SECONDS=1
trap '(($? == 0)) || { grep -v ^step log | tail -n 40 && scontrol --oneliner show job "$job"; } >&2' EXIT

begin_case() {
  case_name=$*
  mkdir "$CLUSTER_SHARED/$case_name" && cd "$CLUSTER_SHARED/$case_name"
  cp "$tests"/../../slurm/{requeue.sh,relaunch.sh,train-local.sbatch} .
}

# For a moment after a job has ended, Slurm may count one of its nodes as taken, and start the next on three.
submit_local() {
  while
    job=$(sbatch --parsable --output=log --exclude=node1 train-local.sbatch run /dev/shm "$@")
    await logged "launching on"
    ! logged "launching on node2,node3,node4,node5"
  do
    scancel --full --signal=KILL "$job"
    await all_are_idle
    rm -rf run log
    for host in "${hosts[@]}"; do on-host "$host" 'rm -rf /dev/shm/*'; done
  done
}

steps_logged() { sed -n 's/^step *\([0-9]*\) .*/\1/p'; }
has_trained() { (($(sed -n "/^$1 at step/,\$p" log 2>/dev/null | steps_logged | wc -l) >= 5)); }

lose() {
  crash-host "$1"
  on-host "$1" 'rm -rf /dev/shm/*'
  # Slurm takes half a minute to miss a node.
  [[ -z ${MESHCKPT_CI:-} ]] || scontrol update NodeName="$1" State=DOWN Reason=lost
}

bring_back() {
  on-host "$1" /usr/sbin/slurmd
  scontrol update NodeName="$1" State=RESUME 2>/dev/null || true
  await all_are_idle
}
all_are_idle() { [[ $(sinfo --noheader --partition main --format %T) == idle ]]; }

# A requeued job waits for two minutes.
has_resumed() {
  ! job_is PENDING || scontrol update JobId="$job" StartTime=now
  has_trained resuming
}

kill_the_trainer() { scancel --signal=KILL "$(squeue --noheader --steps --jobs "$job" --format '%i %j' | sed -n 's/ bash$//p')"; }

# train_undisturbed RANKS LAST_STEP
train_undisturbed() { mpirun -n "$1" "${trainer[@]}" --dir undisturbed --steps "$2" </dev/null >/dev/null; }

# left_after_the_drain HOST STEP: but for the next step, if the trainer was stopped while it saved that. A drain frees
# nothing newer than what it has made durable.
left_after_the_drain() {
  local next=$(($2 + 1))
  if logged "local step $next is not whole"; then
    on-host "$1" find /dev/shm/ -path "'*/meshckpt-*/*/*'" -not -name "'$next.*'"
  else
    on-host "$1" find /dev/shm/ -path "'*/meshckpt-*/*'"
  fi
}

goes_on_without() {
  begin_case "goes on without $1"
  # shellcheck disable=SC2016  # each rank's shell expands these
  submit_local bash -c 'echo "$(hostname) $$" >"rank-$PMIX_RANK" && exec "$@"' - "${endless[@]}"
  await has_trained starting
  expect test "$(field BatchHost)" = node2
  lose "$1"
  await has_resumed
  local reached resumed drained host process
  reached=$(sed '/^resuming/q' log | steps_logged | tail -n 1)
  resumed=$(sed -n 's/^resuming at step \([0-9]*\) on data=3 .*/\1/p' log)
  expect test "$resumed" -ge $((reached - 2))
  expect test "$(field Restarts)" = "$([[ $1 == node2 ]] && echo 1 || echo 0)"
  expect test -z "$(ls run)"

  # The trainer hangs, and so cannot answer the warning.
  read -r host process <rank-1
  on-host "$host" kill -STOP "$process"
  scancel --batch --signal=USR1 "$job"
  await logged requeueing
  scancel "$job"
  drained=$(sed -n 's/^drained local step \([0-9]*\) .*/\1/p' log)
  expect test "$drained" -gt "$resumed"
  train_undisturbed 8 "$resumed"
  train_undisturbed 6 "$drained"
  expect meshckpt diff run undisturbed
  for host in "${hosts[@]}"; do expect test -z "$(left_after_the_drain "$host" "$drained")"; done
  bring_back "$1"
  echo "ok      $case_name: it had reached step $reached, resumed at $resumed and drained $drained, at $SECONDS s"
}

# The first two launches are killed once they have saved some local steps, and later ones never get that far.
gives_up_only_once_local_steps_stop() {
  begin_case "gives up only once local steps stop"
  # shellcheck disable=SC2016  # each rank's shell expands these
  MAX_STALLED_ATTEMPTS=2 submit_local bash -c '(($(grep -c "launching on" log) <= 2)) || exit 7; exec "$@"' - "${endless[@]}"
  await has_trained starting
  kill_the_trainer
  await has_trained resuming
  kill_the_trainer
  expect_end FAILED 0
  expect test "$(grep -c 'launching on' log)" = 4
  expect logged "giving up: 2 attempts"
  expect logged "drained local step"
  expect meshckpt verify run
  echo "ok      $case_name, at $SECONDS s"
}

finishes_and_leaves_nothing_on_the_hosts() {
  begin_case "finishes"
  submit_local "${trainer[@]}" "${locally[@]}" --dir run --steps 12
  expect_end COMPLETED 0
  train_undisturbed 8 12
  expect meshckpt diff run undisturbed
  expect test -z "$(on-host node3 find /dev/shm/ -path "'*/meshckpt-*/*'")"
  echo "ok      $case_name, at $SECONDS s"
}

finishes_and_leaves_nothing_on_the_hosts
gives_up_only_once_local_steps_stop
for lost in "${hosts[@]}"; do goes_on_without "$lost"; done
