#!/bin/bash
# GPT-2's weights are saved collectively from 4 hosts, and restored on 3 in another layout. h5py agrees on every host.
#
#   gpt2.sh MODEL_FOLDER

check=$(realpath "$(dirname "$0")/../../examples/gpt2/check.py")
# shellcheck source=mpi_tests/cluster/support.sh
source "$(dirname "$0")/support.sh"

on_hosts node1,node2,node3,node4 meshckpt-gpt2 save "$1" gpt2
[[ $(ls -A gpt2) == state.h5 ]] || die "MPI-IO has left files in the checkpoint"
# Before meshckpt reads it, since that would clear stale pages away.
for host in $CLUSTER_HOSTS; do on-host "$host" python "${check@Q}" "${1@Q}" gpt2; done
on_hosts node4,node3,node2 meshckpt-gpt2 restore "$1" gpt2
