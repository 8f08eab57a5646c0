#!/bin/bash
# Runs a GoogleTest program with its scratch folders on the shared file system. Two of its four ranks share a host.
#
#   test_program.sh PROGRAM FILTER

# shellcheck source=mpi_tests/cluster/support.sh
source "$(dirname "$0")/support.sh"

on_hosts node1,node2,node3,node3 env TMPDIR="$CLUSTER_SHARED" "$1" --gtest_brief=1 --gtest_filter="$2"
