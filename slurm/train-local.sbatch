#!/bin/bash
# Trains with a local tier under srun. When a node fails, it goes on with the others, from the newest local step.
#
#   sbatch train-local.sbatch RUN_FOLDER LOCAL_DIR PROGRAM [ARGUMENT...]
#
# PROGRAM keeps a Checkpointer in RUN_FOLDER with its local tier in LOCAL_DIR, and runs on any number of whole nodes.
# Submit from a folder that holds requeue.sh and relaunch.sh.
# Set the warning to SECONDS_TO_SAVE plus one shared save, for the drain.
#
# This script runs on the first node. If that one fails, another requeues the job, and the range of nodes lets it start
# again without it. The local steps are then lost if the site clears LOCAL_DIR between jobs.
# The job asks for no tasks: Slurm would remember their number, and wait for the lost node.
#SBATCH --job-name=train
#SBATCH --nodes=3-4
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
# First of all, or an early warning would kill this shell. Put your own commands below it.
trap 'was_warned=1' USR1 TERM
set -u
# shellcheck source=slurm/requeue.sh
source "$SLURM_SUBMIT_DIR/requeue.sh" || exit
# shellcheck source=slurm/relaunch.sh
source "$SLURM_SUBMIT_DIR/relaunch.sh" || exit
: "${3:?give the run folder, the local folder, then the program and its arguments}"
use_pmix_unless_mpi_is_chosen

TASKS_PER_NODE=${TASKS_PER_NODE:-4}
train_and_relaunch "$@"
