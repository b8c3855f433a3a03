#!/bin/bash
# Trains on several nodes, and goes back into the queue when Slurm asks it to stop:
#
#   sbatch --nodes 4 --gpus-per-node 8 train.sbatch train.py --epochs 90
#
# The program should save on SIGTERM, and resume from what it saved.
#
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

readonly stopped=143 # 128 + SIGTERM
readonly max_requeues=20

# rankwatch ends the job on all nodes, after it has looked at the ranks: srun must not be quicker.
# The ranks' time to save ends before the 120 s of --signal do.
srun --kill-on-bad-exit=0 --wait=0 --cpu-bind=none \
  rankwatch run -n auto --max-restarts 3 --shutdown-timeout 100 "$@"
status=$?

# scancel gives the same status, but the job is then no longer running.
if ((status == stopped && ${SLURM_RESTART_COUNT:-0} < max_requeues)) &&
  [[ $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) == RUNNING ]]; then
  echo "Stopped by Slurm: requeueing job $SLURM_JOB_ID."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
