# shellcheck shell=bash
# Sets MAX_JOBS to as many compilers as were asked for, or as fit into the memory of this machine
# or container.

megabytes=$(($(sed -nE 's/^MemAvailable: *([0-9]+).*/\1/p' /proc/meminfo) / 1024))
limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
if [[ $limit =~ ^[0-9]+$ ]] && ((limit >> 20 < megabytes)); then
  megabytes=$((limit >> 20))
fi
fitting=$((megabytes / JOB_MEGABYTES))
export MAX_JOBS=$((fitting < 1 ? 1 : fitting < CPU_COUNT ? fitting : CPU_COUNT))
