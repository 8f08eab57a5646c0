#!/bin/bash
# `srun torchrun` on three hosts, of which one is then lost. The other two resume from their local tier, and mpirun
# resumes from what they leave. It needs Slurm, and a `python` with torch and meshckpt.

job=$(realpath "$(dirname "$0")/torchrun_job.py")
# shellcheck source=mpi_tests/cluster/support.sh
source "$(dirname "$0")/support.sh"

# torchrun_on HOST,HOST... ARGUMENT...: two processes on each. With PMIx, each pair inherits the variables of one rank.
torchrun_on() {
  local hosts
  IFS=, read -ra hosts <<<"$1"
  srun --mpi=pmix --nodelist "$1" --ntasks-per-node 1 --kill-on-bad-exit python -m torch.distributed.run \
    --nnodes ${#hosts[@]} --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint "${hosts[0]}:29400" "$job" "${@:2}"
}

# A network that the job does not use.
for host in node1 node2 node3; do
  on-host "$host" "ip link add aside up type bridge && ip address add 192.0.2.${host#node}/24 dev aside"
done

! torchrun_on node1,node2,node3 --die-after 7 &>first.log || die "the first job was to die"
grep -q 'dying after step 7' first.log || die "the first job failed: $(<first.log)"
on-host node1 "rm -r /dev/shm/meshckpt-*"
torchrun_on node2,node3 --resumes 6 local --last 9
OMPI_MCA_btl_tcp_if_include=eth0 on_hosts node1,node3,node4 python "$job" --resumes 9 shared --last 10
