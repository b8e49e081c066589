#!/usr/bin/env bash
# Runs ttsstream-train, or a script of your own, on each node of a Slurm job. It passes its arguments on:
#
#   DATA_URL=s3://speech/lj sbatch --nodes=4 --job-name=lj tools/slurm/train.sbatch --epochs 500
#
# TRAIN_SCRIPT  your own Python script, which ttsstream-launch runs in place of ttsstream-train
# RUN_NAME      names the run; by default the job's name
# OUTPUT_DIR    by default runs/RUN_NAME
# NUM_GPUS      ranks on each node; by default its GPUs
# DEVICE_TYPE   by default cuda, if Slurm gave the job such GPUs
# SETUP_SCRIPT  a file to source first, for `module load` or `conda activate`
#
#SBATCH --job-name=fastpitch
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append

trap 'echo "Job $SLURM_JOB_ID ended with exit code $?, at $(date)"' EXIT

if [[ -n ${SETUP_SCRIPT:-} ]]; then
    setup() {  # in a function, so that the file does not see the trainer's arguments
        # shellcheck source=/dev/null
        source "$SETUP_SCRIPT"
    }
    setup || { echo "error: SETUP_SCRIPT=$SETUP_SCRIPT failed." >&2; exit 2; }
fi

run_name=${RUN_NAME:-$SLURM_JOB_NAME}
read -r name_hash _ < <(printf %s "$run_name" | cksum)
read -r first_node < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
export OUTPUT_DIR=${OUTPUT_DIR:-runs/$run_name}
export NUM_GPUS=${NUM_GPUS:-${SLURM_GPUS_ON_NODE:-1}}
if [[ ${SLURM_GPUS_ON_NODE:-} && ${CUDA_VISIBLE_DEVICES:-} ]]; then
    export DEVICE_TYPE=${DEVICE_TYPE:-cuda}
fi
export PET_NNODES=$SLURM_JOB_NUM_NODES
export PET_MASTER_ADDR=$first_node
export PET_MASTER_PORT=${PET_MASTER_PORT:-$((20000 + name_hash % 10000))}  # runs that share a node need a port each
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-170}
echo "Run $run_name on $PET_NNODES nodes, meeting at $PET_MASTER_ADDR:$PET_MASTER_PORT"

trainer=(ttsstream-train)
if [[ -n ${TRAIN_SCRIPT:-} ]]; then
    trainer=(ttsstream-launch "$TRAIN_SCRIPT")
fi

# srun returns its tasks' highest code. So a cause from 1 to 50 travels as 201 to 250, above the 75 that it gives the
# peers. A higher one travels as 1 does.
# shellcheck disable=SC2317,SC2329  # each node calls it
node() {
    trap : USR1 TERM  # the trainer gets them too, and this waits for it
    PET_NODE_RANK=$SLURM_NODEID "$@"
    local code=$?
    if ((code == 128 + $(kill -l USR1) || code == 128 + $(kill -l TERM))); then  # before the trainer could listen
        code=75
    fi
    if ((code == 0 || code == 75)); then
        return "$code"
    fi
    trap '' USR1
    scancel --signal=USR1 "$SLURM_JOB_ID.$SLURM_STEP_ID"  # peers that have not met this node would wait for it
    return $((code <= 50 ? 200 + code : 201))
}
srun --ntasks-per-node=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 \
    bash -c "$(declare -f node); node \"\$@\"" node "${trainer[@]}" "$@" &
step=$!

# srun passes SIGUSR1 on to its tasks, where SIGTERM would make it kill them.
trap 'signalled=yes; kill -USR1 "$step" 2> /dev/null' USR1 TERM
signalled=yes
while [[ $signalled ]]; do  # a signal ends `wait` early
    signalled='' code=0
    wait "$step" || code=$?
done
exit $((code > 200 && code <= 250 ? code - 200 : code))
