#!/bin/bash
# Runs the batch scripts of slurm/, as they are, on the Slurm at hand: see scripts/suites/slurm.
#
#   slurm_test.sh FOLDER_OF_MESHCKPT_TRAIN
set -euo pipefail
PATH=$(realpath "${1:?give the folder that holds meshckpt-train}"):$PATH
scripts=$(realpath "$(dirname "$0")/../../slurm")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
readonly last_step=600

# The first attempt is slow, so that it is still training whenever the test gets round to it.
cat >"$work/trainer" <<END
#!/bin/bash
echo \$\$ >"pid.\$PMIX_RANK"
exec meshckpt-train --dir run --steps $last_step --save-every 50 --model-parallel 2 --log-every 2 \\
  --pause-ms "\$((\${SLURM_RESTART_COUNT:-0} == 0 ? 400 : 0))" "\$@"
END
chmod +x "$work/trainer"

die() { echo "$*" >&2 && exit 1; }
submit() { job=$(sbatch --parsable --output=log "$@"); }
field() { scontrol --oneliner show job "$job" | grep -oP "\b$1=\K\S+"; }
job_is() { [[ $(field JobState) == "$1" ]]; }
logged() { grep -q -- "$1" log 2>/dev/null; }
expect() { "$@" || die "expected: $*"; }

await() {
  local give_up=$((SECONDS + 150))
  until "$@"; do
    ((SECONDS < give_up)) || die "gave up waiting for: $*"
    sleep 0.5
  done
}

# Slurm holds a requeued job back for two minutes. It refuses to launch one in the second in which it ended.
restart_now() {
  await job_is PENDING
  scontrol update JobId="$job" StartTime=now+3 TimeLimit=60
}

expect_resumed_to_the_end() {
  await logged "requeueing"
  restart_now
  await job_is COMPLETED
  expect test "$(field Restarts)" = 1
  local stopped
  stopped=$(grep -oP 'preempted at step \K\d+' log)
  expect logged "resuming at step $stopped "
  expect logged "finished at step $last_step"
  # Every logged step once, in order, with the loss of a run that was never stopped.
  expect cmp <(grep '^step' log) "$work/uninterrupted"
}

resumes_after_a_signal() {
  submit "$1" run "$work/trainer" --writer "$2"
  await logged '^step'
  scancel "${@:3}" "$job"
  expect_resumed_to_the_end
}

# With a limit of two minutes, the script's own warning is due at once. Slurm looks every 30 seconds.
resumes_after_the_time_limit_warning() {
  submit --time=2 train-srun.sbatch run "$work/trainer" --writer direct
  expect_resumed_to_the_end
}

ends_when_a_rank_dies() {
  submit "$1" run "$work/trainer"
  await logged '^step'
  kill -KILL "$(<pid.2)"
  await job_is FAILED
  expect test "$(field Restarts)" = 0
}

stays_cancelled() {
  submit train-srun.sbatch run "$work/trainer"
  await logged '^step'
  scancel "$job"
  await job_is CANCELLED
  expect logged "Slurm is ending this job"
  expect test "$(field Restarts)" = 0
}

ignores_the_preemption_of_an_earlier_job() {
  mkdir run && echo step_00000007 >run/.preempted
  submit train-srun.sbatch run true
  await job_is COMPLETED
  expect test "$(field Restarts)" = 0
}

gives_up_without_progress() {
  MAX_STALLED_ATTEMPTS=2 submit train-srun.sbatch run sleep 600
  for attempt in 1 2 3; do
    await logged "attempt $attempt,"
    # Progress in the first attempt, and none in the next two.
    mkdir -p run/step_00000001
    scontrol requeue "$job"
    restart_now
  done
  await job_is FAILED
  expect logged "giving up: 2 attempts"
}

# Each case runs beside the others, in a folder to which the scripts are copied as a user would.
declare -A running=()
start() {
  local folder=$work/${#running[@]}
  mkdir "$folder" && cp "$scripts"/requeue.sh "$scripts"/train-*.sbatch "$folder"
  (
    cd "$folder"
    trap '(($? == 0)) || { tail -n 20 log && scontrol show job "$job"; } >&2' EXIT
    "$@"
  ) &
  running[$*]=$!
}

(cd "$work" && SLURM_RESTART_COUNT=1 mpirun -n 4 ./trainer | grep '^step' >uninterrupted)
start resumes_after_the_time_limit_warning
start resumes_after_a_signal train-srun.sbatch collective --batch --signal=TERM
start resumes_after_a_signal train-srun.sbatch direct --signal=TERM
start resumes_after_a_signal train-srun-gpu.sbatch direct --batch --signal=USR1
start resumes_after_a_signal train-mpirun.sbatch direct --batch --signal=USR1
start resumes_after_a_signal train-mpirun-gpu.sbatch collective --batch --signal=USR1
start ends_when_a_rank_dies train-srun.sbatch
start ends_when_a_rank_dies train-mpirun.sbatch
start stays_cancelled
start ignores_the_preemption_of_an_earlier_job
start gives_up_without_progress

failed=0
for case in "${!running[@]}"; do
  if wait "${running[$case]}"; then echo "ok      $case"; else echo "FAILED  $case" && failed=1; fi
done
((failed == 0))
