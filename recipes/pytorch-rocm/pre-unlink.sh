#!/bin/sh
# Takes out one copy of each line that post-link.sh added, and leaves the user's own pins.
pinned=$PREFIX/conda-meta/pinned
if [ -f "$pinned" ]; then
  for name in libtorch pytorch; do
    sed -i --follow-symlinks "0,/^$name [*] rocm[*]\$/{//d}" "$pinned"
  done
fi
