#!/bin/sh
# Without these pins, micromamba would uninstall pytorch-rocm to make way for a package that wants
# a CPU or CUDA build. This file is the only place for pins that no other environment reads.
pinned=$PREFIX/conda-meta/pinned
mkdir -p "$PREFIX/conda-meta"
if [ -s "$pinned" ] && [ -n "$(tail -c 1 "$pinned")" ]; then
  echo >>"$pinned"
fi
printf '%s * rocm*\n' libtorch pytorch >>"$pinned"

# PyPI has these only as wheels for CUDA, and its torchvision would make pip replace our torch.
# pip refuses a file that has a section twice, so a user's own [install] is left as it is.
if ! grep -qs '^\[install]\|no[-_]binary' "$PREFIX/pip.conf"; then
  printf '\n[install]\nno-binary = torch,torchaudio,torchvision\n' >>"$PREFIX/pip.conf"
fi
