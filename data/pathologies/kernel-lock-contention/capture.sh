#!/bin/bash
# Needs Debian's ruby and linux-perf, two idle cores, and the right to sample the kernel. Uses no network.
source "$(dirname "$0")/../common.sh"

for variant in problem healthy; do
  perf record -q -N -e cpu-clock -F 499 -g -o perf.data ruby --disable-gems workers.rb "$variant"
  keep_perf "$variant.perf" \
    "perf record -e cpu-clock -F 499 -g, perf script; $(nproc) cores; $(version_of ruby); ruby --disable-gems workers.rb $variant"
done
