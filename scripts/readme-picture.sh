#!/bin/sh
# Puts the end of a run of the demo into the README. Needs dra-driver on PATH.
set -eu
cd "$(dirname "$0")/.."
run=$(scripts/demo.sh)
PICTURE=$(printf '%s\n' "$run" | sed -n '/^\$ kubectl gpu top/,$p') awk '
    /^```console$/ { print; print ENVIRON["PICTURE"]; skipping = 1; next }
    skipping && /^```$/ { skipping = 0 }
    !skipping
' README.md >README.md.new
mv README.md.new README.md
