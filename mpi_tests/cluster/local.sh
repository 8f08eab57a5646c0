#!/bin/bash
# What a local save takes from the network and the shared file system, and that the hosts are freed afterwards.

# shellcheck source=mpi_tests/cluster/support.sh
source "$(dirname "$0")/support.sh"

figure() { python3 -c 'import json, sys; print(round(json.load(open("local.json"))["layouts"][sys.argv[1]][sys.argv[2]][0]))' "$@"; }

# Shards of whole blocks, since a block that is split between hosts also travels to its owner.
on_hosts node1,node2,node3,node4 meshckpt-bench local --scale-tensors 0.05 --scale-bytes 0.0625 --block-bytes 16384 \
  --save-layout fsdp,dp --repeats 1 --json local.json
(($(figure fsdp sent_mib) == $(figure fsdp state_mib))) || die "a sharded state was not sent exactly once"
(($(figure dp sent_mib) == 0)) || die "twins have sent their tensors"
for host in node1 node2 node3 node4; do
  [[ -z $(on-host "$host" find /dev/shm -type f -path '*/meshckpt-*/*') ]] || die "$host has not been freed"
done

# The library path may be on the shared file system, where each search is slow.
searches=$(LD_DEBUG=libs meshckpt-train --dir run --local-dir /dev/shm --local-every 1 --steps 30 2>&1 |
  awk '/find library=libcuda/ { n++ } END { print n + 0 }')
((searches < 5)) || die "30 saves searched for the CUDA driver $searches times"
