# shellcheck shell=bash
# Sets MAX_JOBS to as many compilers as were asked for, or as fit into memory.

# A container, a Slurm job or a systemd unit puts its limit on our cgroup, or on one above it.
# The files are named as in cgroup v2, then v1. One that sets no limit says "max", or is missing.
cgroup_limits() {
  local folder
  sed -nE 's|^[0-9]+:(memory)?:|/sys/fs/cgroup/\1|p' /proc/self/cgroup | while read -r folder; do
    while [[ $folder == */cgroup* ]]; do
      grep -hsxE '[0-9]+' "$folder"/memory.{max,limit_in_bytes} || true
      folder=$(dirname "$folder")
    done
  done
}

bytes=$(($(sed -nE 's/^MemAvailable: *([0-9]+).*/\1/p' /proc/meminfo) << 10))
for limit in $(cgroup_limits); do
  bytes=$((limit < bytes ? limit : bytes))
done
fitting=$(((bytes >> 20) / JOB_MEGABYTES))
export MAX_JOBS=$((fitting < 1 ? 1 : fitting < CPU_COUNT ? fitting : CPU_COUNT))
