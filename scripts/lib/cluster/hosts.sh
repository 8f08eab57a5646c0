# shellcheck shell=bash
# The network and the hosts of scripts/with-cluster. The servers run on one more host, "storage".
# shellcheck disable=SC2154  # common.sh sets root

subnet=10.0.0
storage_address=$subnet.254

# Runs a command, and shows what it printed only if it fails.
quietly() {
  ("$@") >"$CLUSTER_STATE/output" 2>&1 &
  wait $! || die "cannot $*: $(tail -n 30 "$CLUSTER_STATE/output")"
}

# Repeats a command until a daemon is ready for it.
eventually() {
  local give_up=$((SECONDS + 90)) output=$CLUSTER_STATE/last-try
  until "$@" >"$output" 2>&1; do
    ((SECONDS < give_up)) || die "gave up on $*: $(tail -n 30 "$output")"
    sleep 0.2
  done
}

# start_network HOST_COUNT
start_network() {
  CLUSTER_HOSTS=$(seq -f node%g -s ' ' "$1")
  export CLUSTER_HOSTS CLUSTER_SHARED=/run/shared CLUSTER_LOCAL=/run/local PATH=$root/scripts/lib/cluster/bin:$PATH
  mount -t tmpfs tmpfs /run
  mkdir "$CLUSTER_SHARED" "$CLUSTER_LOCAL"

  local host names=("127.0.0.1 localhost" "$storage_address storage")
  for host in $CLUSTER_HOSTS; do names+=("$subnet.${host#node} $host"); done
  printf '%s\n' "${names[@]}" >/run/hosts
  mount --bind /run/hosts /etc/hosts

  hostname storage
  ip -batch - <<END
link set lo up
link add switch up type bridge
address add $storage_address/24 dev switch
END
}

# start_host NAME RATE: a host is the namespaces of one idle process.
start_host() {
  unshare --net --mount --uts --ipc sleep infinity &
  local keeper=$!
  eventually grep -qx sleep "/proc/$keeper/comm"
  echo "$keeper" >"$CLUSTER_STATE/$1.pid"
  ip link add "$1" master switch up type veth peer name eth0 netns "$keeper"
  on-host "$1" "set -e
    hostname $1
    ip link set lo up
    ip link set eth0 up
    ip address add $subnet.${1#node}/24 dev eth0
    mount -t tmpfs tmpfs /dev/shm
    mount -t tmpfs tmpfs $CLUSTER_LOCAL
    ${2:+tc qdisc add dev eth0 root tbf rate $2 burst 1mb latency 50ms}"
}

let_mpirun_reach_the_hosts() {
  local settings
  mapfile -t settings < <(grep -v '^#' "$root/cmake/mpi-environment.txt")
  export "${settings[@]}" OMPI_MCA_plm_rsh_agent=on-host OMPI_MCA_plm_rsh_no_tree_spawn=1
  export OMPI_MCA_orte_tmpdir_base=$CLUSTER_LOCAL
}
