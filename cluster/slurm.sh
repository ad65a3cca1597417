#!/usr/bin/env bash
# sbatch cluster/slurm.sh --config=masked_s4:paper --mode=train --workdir=/shared/runs/paper
#
# JAX takes one GPU a task, so the tasks of a node must number its GPUs.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun preview-da --coordinator=auto "$@"
status=$?
# 143 is SIGTERM. Only training and simulation keep their progress: any other mode would begin
# again, and meet the same time limit for ever.
resumable=' --mode[= ](train|simulate) '
if [[ $status -eq 143 && " $* " =~ $resumable ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
