#!/bin/bash
# verify, diff, export and import, on names that another host has replaced a moment ago.

# shellcheck source=mpi_tests/cluster/support.sh
source "$(dirname "$0")/support.sh"

everywhere() { on_hosts node1,node2,node3 meshckpt "$@"; }

# fill_caches NAME
fill_caches() {
  local host
  for host in node1 node2 node3; do on-host "$host" "head -c 1 $1 $1/*" &>/dev/null || true; done
}

on_hosts node1,node2 meshckpt-train --dir run --steps 3 --save-every 1 --hidden 40000 --writer collective >/dev/null
for step in run/step_*; do
  on-host node4 meshckpt export "$step" "$step.safetensors" 2>/dev/null
  for replace in "import $step latest" "export $step latest.safetensors" "export $step shards --max-shard-size 1MB"; do
    read -r _ _ name _ <<<"$replace"
    fill_caches "$name"
    on-host node4 "meshckpt $replace --force" &>"$CLUSTER_LOCAL/log" || die "$replace: $(<"$CLUSTER_LOCAL/log")"
    meshckpt diff "$name" "$step.safetensors" &
    alone=$!
    case $step in
      *1) everywhere verify "$name" ;;
      *2) everywhere export "$name" copy.safetensors --force && meshckpt diff copy.safetensors "$step.safetensors" ;;
      *3) everywhere import "$name" copy --force && everywhere diff copy "$step.safetensors" ;;
    esac || die "several hosts do not read $name as $step"
    wait "$alone" || die "one host does not read $name as $step"
  done
done

echo "A folder that the hosts do not share"
cp -r latest "$CLUSTER_LOCAL/latest"
for arguments in "verify $CLUSTER_LOCAL/latest" "import latest $CLUSTER_LOCAL/new" "export latest $CLUSTER_LOCAL/new"; do
  read -ra words <<<"$arguments"
  if output=$(everywhere "${words[@]}" 2>&1); then die "$arguments has succeeded"; fi
  [[ $output == *"do not share this folder"* ]] || die "$arguments: $output"
done
