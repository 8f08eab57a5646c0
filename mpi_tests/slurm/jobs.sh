# shellcheck shell=bash
# What the tests of slurm/ share. A case works in a folder of its own, on the Slurm job $job, whose output is $log.

log=log

die() { echo "${case_name:+$case_name: }$*" >&2 && exit 1; }
expect() { "$@" || die "expected: $*"; }

await() {
  local give_up=$((SECONDS + 150))
  until "$@"; do
    ((SECONDS < give_up)) || die "gave up waiting for: $*"
    sleep 1
  done
}

# Two ranks on each of two nodes. The other nodes are kept for the cases that would disturb their neighbours.
submit() { submit_to node1,node2 "$@"; }

# submit_to NODES SBATCH_ARGUMENT...
submit_to() { job=$(sbatch --parsable --output="$log" --nodes=2 --ntasks-per-node=2 --nodelist="$1" "${@:2}"); }

field() { scontrol --oneliner show job "$job" | grep -oP "\b$1=\K\S+"; }
job_is() { [[ $(field JobState) =~ ^($1)$ ]]; }
logged() { grep -qs -- "$1" "$log"; }

# The trainer leaves each rank's host and process in a file.
kill_rank() {
  local host process
  await test -s "rank-$1"
  read -r host process <"rank-$1"
  on-host "$host" kill -KILL "$process"
}

# expect_end STATE RESTARTS
expect_end() {
  await job_is 'COMPLETED|FAILED|CANCELLED|TIMEOUT|NODE_FAIL'
  expect test "$(field JobState) $(field Restarts)" = "$1 $2"
}

# meet PLACE COUNT: waits until that many cases have come here. It succeeds in only one of them.
meet() {
  mkdir -p "$CLUSTER_LOCAL/$1/arrived/$BASHPID"
  await has_entries "$CLUSTER_LOCAL/$1/arrived" "$2"
  mkdir "$CLUSTER_LOCAL/$1/chosen" 2>/dev/null
}

has_entries() {
  local entries=("$1"/*)
  ((${#entries[@]} >= $2))
}
