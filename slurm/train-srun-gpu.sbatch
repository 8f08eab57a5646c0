#!/bin/bash
# Trains on GPU nodes under srun, saves when warned, and requeues until the training is done.
#
#   sbatch train-srun-gpu.sbatch RUN_FOLDER PROGRAM [ARGUMENT...]
#
# PROGRAM keeps a Checkpointer with handle_signals in RUN_FOLDER. Submit from a folder that holds requeue.sh.
# In a job array, {task} in RUN_FOLDER and the arguments stands for the task's index.
# Set the warning to at least two training steps plus two saves: one may be in flight when it comes.
#SBATCH --job-name=train
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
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
use_pmix_unless_mpi_is_chosen

# Every rank sees all GPUs of its node, which NCCL needs for its fast paths, and takes the one of its local rank.
train_and_requeue "$1" srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none "${@:2}"
