#!/bin/bash
# The C example is killed on 4 ranks and resumes on 3. It must end with the bits of a run that nothing has stopped, and
# take its writer and its log from the environment.
#
#   kill_and_resume.sh HEAT OTHER_BUILD_OF_HEAT MESHCKPT

# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"

expect_line() { grep -qE -- "$2" "$1" || die "$1 has no line like '$2': $(<"$1")"; }

# Each rank notes its process, so that one can be killed.
# shellcheck disable=SC2016
MESHCKPT_LOG=info MESHCKPT_WRITER=collective run_mpi 4 sh -c 'echo $$ >>ranks; exec "$0" run 1000000000' "$1" &>killed.log &
job=$!
until grep -qs 'meshckpt: deleted' killed.log; do
  if ! kill -0 "$job" || ((SECONDS > 200)); then die "it has not saved three steps: $(<killed.log)"; fi
  sleep 0.1
done
kill -KILL "$(tail -n 1 ranks)"
if wait "$job"; then die "it has survived the kill"; fi
expect_line killed.log '^meshckpt: new run in '
expect_line killed.log '^meshckpt: saved .*step 500, .*writer collective, tier shared$'

newest=$(printf '%s\n' run/step_???????? | tail -n 1)
last_step=$((10#${newest#run/step_} + 777))
MESHCKPT_LOG=info MESHCKPT_WRITER=direct run_mpi 3 "$1" run "$last_step" &>resumed.log
expect_line resumed.log "^meshckpt: restored .*$newest "
expect_line resumed.log "^meshckpt: saved .*step $last_step, .*writer direct"

[[ $(run_mpi 1 "$2" unbroken "$last_step" 2>&1) == "finished at step $last_step" ]] || die "it is not quiet by default"
final=$(printf 'step_%08d' "$last_step")
"$3" diff "run/$final" "unbroken/$final"
