# shellcheck shell=bash
# The file systems of scripts/with-cluster, each as install_NAME, serve_NAME and mount_NAME HOST. Every host runs a
# client of its own with the default caches, which are what the tests are about. Data is kept once, in $CLUSTER_STATE.
# shellcheck disable=SC2154  # hosts.sh sets storage_address and subnet

install_glusterfs() { install_packages glusterfs-server glusterfs-client; }

serve_glusterfs() {
  local folder
  for folder in /var/lib/glusterd /var/log/glusterfs; do mount --mkdir -t tmpfs tmpfs "$folder"; done
  glusterd
  eventually gluster volume create shared storage:"$CLUSTER_STATE"/brick{1,2} force
  eventually gluster volume start shared
}

mount_glusterfs() {
  on-host "$1" "glusterfs --volfile-server storage --volfile-id shared $CLUSTER_SHARED && mountpoint $CLUSTER_SHARED"
}

install_moosefs() { install_packages moosefs-master moosefs-chunkserver moosefs-client; }

# start_moosefs_daemon PROGRAM FOLDER SETTING...
start_moosefs_daemon() {
  printf '%s\n' WORKING_{USER,GROUP}=root "DATA_PATH=$2" "${@:3}" >"$2.cfg"
  "$1" -c "$2.cfg" start
}

serve_moosefs() {
  cd "$CLUSTER_STATE" || return
  mkdir master chunks{1,2}
  printf 'MFSM NEW' >master/metadata.mfs
  echo "$subnet.0/24 / rw,alldirs,maproot=0" >exports
  start_moosefs_daemon mfsmaster "$PWD/master" "EXPORTS_FILENAME=$PWD/exports"
  local number
  for number in 1 2; do
    echo "$PWD/chunks$number" >"disks$number"
    start_moosefs_daemon mfschunkserver "$PWD/chunks$number" "HDD_CONF_FILENAME=$PWD/disks$number" \
      "MASTER_HOST=$storage_address" "CSSERV_LISTEN_PORT=$((9430 + number))"
  done
}

mount_moosefs() {
  on-host "$1" "mfsmount -H storage $CLUSTER_SHARED && mfssetgoal 1 $CLUSTER_SHARED && mfssettrashtime 0 $CLUSTER_SHARED"
}

install_cephfs() { install_packages ceph-mon ceph-osd ceph-mds ceph-fuse ceph-common; }

# Debian's command needs Debian's Python, whichever is first on the PATH. A busy monitor may refuse it at first.
ask_ceph() { eventually /usr/bin/python3 /usr/bin/ceph "$@"; }

serve_cephfs() {
  cd "$CLUSTER_STATE" || return
  local id pool
  id=$(</proc/sys/kernel/random/uuid)
  export CEPH_CONF=$PWD/ceph.conf
  mkdir mon osd mds
  cat >"$CEPH_CONF" <<END
[global]
fsid = $id
mon_host = $storage_address
public_network = $subnet.0/24
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
run_dir = $PWD
log_file = $PWD/\$name.log
mon_data = $PWD/mon
osd_data = $PWD/osd
mds_data = $PWD/mds
# One small server, in a file on a disk that may be nearly full.
osd_pool_default_size = 1
mon_allow_pool_size_one = true
mon_data_avail_crit = 1
osd_crush_chooseleaf_type = 0
osd_crush_update_on_start = false
osd_class_update_on_start = false
osd_memory_target = 1G
bluestore_block_create = true
bluestore_block_size = 20G
END
  monmaptool --create --fsid "$id" --add a "$storage_address" monmap
  ceph-mon --id a --mkfs --monmap monmap
  ceph-mon --id a
  ask_ceph osd create
  ask_ceph osd crush add osd.0 1 root=default
  ceph-osd --id 0 --mkfs
  ceph-osd --id 0
  for pool in names data; do ask_ceph osd pool create "$pool" 8; done
  ask_ceph fs new shared names data
  ceph-mds --id a
}

mount_cephfs() { on-host "$1" "ceph-fuse --conf $CLUSTER_STATE/ceph.conf $CLUSTER_SHARED"; }
