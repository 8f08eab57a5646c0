#!/bin/bash
# Trains on CPU nodes under Open MPI's mpirun, saves when warned, and requeues until the training is done.
#
#   sbatch train-mpirun.sbatch RUN_FOLDER PROGRAM [ARGUMENT...]
#
# PROGRAM keeps a Checkpointer with handle_signals in RUN_FOLDER. Submit from a folder that holds requeue.sh.
# In a job array, {task} in RUN_FOLDER and the arguments stands for the task's index.
# Set the warning to at least two training steps plus two saves: one may be in flight when it comes.
#SBATCH --job-name=train
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
# First of all, or an early warning would kill this shell. Put your own commands below it.
trap 'was_warned=1' USR1 TERM
set -u
# shellcheck source=slurm/requeue.sh
source "$SLURM_SUBMIT_DIR/requeue.sh" || exit
: "${2:?give the run folder, then the program and its arguments}"

# Bound to one core, a rank would starve its background save. mpirun ends all ranks when one dies.
train_and_requeue "$1" mpirun -n "$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))" --bind-to none "${@:2}"
