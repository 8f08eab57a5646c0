#!/bin/bash
# A training job meets kills, a link that is lost for a while, a preemption and a host that is lost for good, with both
# writers. It must end bit-identical to one that met nothing.

# shellcheck source=mpi_tests/cluster/support.sh
source "$(dirname "$0")/support.sh"

log=$CLUSTER_LOCAL/log
trainer=(meshckpt-train --model-parallel 2 --hidden 2048)
trap '(($? == 0)) || tail -n 30 "$log" >&2' EXIT

newest_step() { printf '%s\n' run/* | sed -n 's|^run/\(step_[0-9]*\)$|\1|p' | tail -n 1; }
has_a_step_after() { [[ $(newest_step) > $1 ]]; }
await_a_new_step() { await has_a_step_after "$(newest_step)"; }
has_ended() { [[ ! -e /proc/$1/exe ]]; }

# launch HOSTS WRITER: a job that saves at every step, so that a fault most likely meets a save. Returns once it has.
launch() {
  local before
  before=$(newest_step)
  rm -f "$CLUSTER_STATE"/rank-*
  # shellcheck disable=SC2016  # each rank's shell expands these
  mpirun --host "$1" bash -c 'echo $$ >"$CLUSTER_STATE/rank-$OMPI_COMM_WORLD_RANK" && exec "$@"' - \
    "${trainer[@]}" --dir run --steps 1000000 --save-every 1 --writer "$2" </dev/null &>>"$log" &
  launcher=$!
  await has_a_step_after "$before"
  sleep "0.$((RANDOM % 10))"
}

# kill_ranks RANK...: mpirun ends the others.
kill_ranks() {
  local rank
  for rank in "$@"; do kill -KILL "$(<"$CLUSTER_STATE/rank-$rank")" || true; done
  for rank in 0 1 2 3; do await has_ended "$(<"$CLUSTER_STATE/rank-$rank")"; done
}

for writer in collective direct; do
  echo "Kills, with the $writer writer"
  launch node1,node2,node3,node4 "$writer"
  kill_ranks 2
  launch node4,node3,node2,node1 "$writer"
  kill_ranks 0

  echo "A link that is lost for a while, and then a preemption"
  launch node2,node3,node4,node1 "$writer"
  set-link node3 down
  sleep 3
  set-link node3 up
  await_a_new_step
  kill -USR1 "$launcher"
  wait "$launcher" || die "the preempted job has failed"
  [[ $(<run/.preempted) == "$(newest_step)" ]] || die "the preemption's step is not the newest"
done

echo "The host of rank 0 is lost for good"
launch node4,node1,node2,node3 collective
set-link node4 down
crash-host node4
kill_ranks 1 2 3

resumed=$((10#$(newest_step | tr -dc 0-9)))
last=$((resumed + 20))
on_hosts node3,node2,node1,node1 "${trainer[@]}" --dir run --steps "$last" --save-every 10 &>>"$log"
on_hosts node1,node2,node3,node3 "${trainer[@]}" --dir undisturbed --steps "$last" --save-every "$last" >/dev/null

(($(grep -c '^resuming at step' "$log") == 7)) || die "not every launch has resumed"
! grep -E '^meshckpt: warning|corrupt' "$log" || die "a job has met damage"
[[ $(meshckpt ls run | grep -cE 'damaged|unfinished') == 0 ]] || die "the run has litter: $(meshckpt ls run)"
meshckpt verify run
meshckpt diff run undisturbed
