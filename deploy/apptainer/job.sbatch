#!/bin/bash
# Trains inside an Apptainer image, with the SDK reporting to the node's agent:
#
#   sbatch --gres=gpu:8 job.sbatch IMAGE python train.py
#
# The image needs only the jobwatch wheel. The job's log is followed even without that.
set -eu

# Bind the socket's folder, not the socket, which is made anew when the agent restarts.
# A node with no agent has no folder, and the job must run there too.
options=()
[[ ! -d /run/jobwatch ]] || options+=(--bind /run/jobwatch)
[[ ! -e /dev/nvidiactl ]] || options+=(--nv)

# Do not add --cleanenv or --containall: the SDK finds its job and rank in the SLURM_ variables.
srun apptainer exec "${options[@]}" "$@"
