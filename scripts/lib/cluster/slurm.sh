# shellcheck shell=bash
# The Slurm of scripts/with-cluster. A job in the partition "urgent" preempts those in "main", after a grace time.
# Each host has 64 pretended CPUs and 16 pretended GPUs, so that many test jobs run at once.

install_slurm() { install_packages slurmctld slurmd slurm-client libpmix-dev; }

all_nodes_are_idle() { [[ $(sinfo --noheader --partition main --format %T) == idle ]]; }

start_slurm() {
  local folder=$CLUSTER_STATE/slurm host
  export SLURM_CONF=$folder/slurm.conf
  mkdir -p "$folder/state"
  touch "$folder"/gpu{0..15}
  echo "Name=gpu File=$folder/gpu[0-15]" >"$folder/gres.conf"
  cat >"$SLURM_CONF" <<END
ClusterName=private
SlurmctldHost=storage
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
MpiDefault=pmix
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=20
SlurmdTimeout=30
ReturnToService=2
MinJobAge=3600
MailProg=/bin/true
StateSaveLocation=$folder/state
SlurmctldPidFile=$folder/slurmctld.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd-%n.log
TmpFS=$CLUSTER_LOCAL
SlurmdSpoolDir=$CLUSTER_LOCAL/spool
SlurmdPidFile=$CLUSTER_LOCAL/slurmd.pid
NodeName=${CLUSTER_HOSTS// /,} CPUs=64 Gres=gpu:16
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=20
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
END
  quietly /usr/sbin/slurmctld
  for host in $CLUSTER_HOSTS; do quietly on-host "$host" "mkdir $CLUSTER_LOCAL/spool && /usr/sbin/slurmd"; done
  eventually all_nodes_are_idle
}
