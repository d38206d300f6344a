#!/bin/sh
# Takes out one copy of each line that post-link.sh added, and leaves the user's own.
pinned=$PREFIX/conda-meta/pinned
if [ -f "$pinned" ]; then
  for name in libtorch pytorch; do
    sed -i --follow-symlinks "0,/^$name [*] rocm[*]\$/{//d}" "$pinned"
  done
fi

settings=$PREFIX/pip.conf
if [ -f "$settings" ]; then
  sed -i --follow-symlinks '/^no-binary = torch,torchaudio,torchvision$/d' "$settings"
  sed -i --follow-symlinks -z 's/\n\[install]\n*$//' "$settings"
  [ -s "$settings" ] || rm "$settings"
fi
