#!/usr/bin/env bash
# Deletes what rocforge made in the checkout, and nothing else. `make clean` runs it.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The bootstrap writes its log first, so the log shows whose folder this is.
for folder in .venv .python; do
  if [[ -f $folder/install.log ]]; then rm -rf "$folder"; fi
done

# Each package and export that rocforge made has a report beside it.
if [[ ! -L output ]]; then
  for folder in output/linux-64 output/noarch output/exports; do
    if [[ -L $folder || ! -d $folder ]]; then continue; fi
    for report in "$folder"/*.report.json; do
      rm -f "${report%.report.json}" "$report"
    done
    rm -f "$folder/repodata.json"
    rmdir --ignore-fail-on-non-empty "$folder"
  done
  if [[ -d output ]]; then
    rm -f output/.lock
    rmdir --ignore-fail-on-non-empty output
  fi
fi

for folder in .venv .python output; do
  if [[ -e $folder ]]; then echo "$folder stays: it holds files that rocforge did not make." >&2; fi
done
