#!/bin/bash
# Records ../story/merge-{before,after}/run-N.txt: `time` of 40 list merges, five interleaved runs a side.
# Needs Debian's ruby.
set -euo pipefail
cd "$(dirname "$0")/../../stackprof/workloads"

for round in 1 2 3 4 5; do
  for side in before after; do
    report=../../timings/story/merge-$side/run-$round.txt
    mkdir -p "$(dirname "$report")"
    { time ruby -r ./jobs -r "./$side/catalog" -e 'Catalog.serve(40)'; } 2>"$report"
    ruby -rjson -e '
      minutes, seconds = File.read(ARGV[0]).match(/^real\s+(\d+)m([\d.]+)s/).captures.map(&:to_f)
      puts JSON.pretty_generate(
        how: "bash `time` of Catalog.serve(40), Ruby #{RUBY_VERSION}; workloads/time-merge.sh",
        oracle: "wall time as printed", kind: "timings", rows: [{ name: "real", mean_s: minutes * 60 + seconds }]
      )' "$report" >"$report.expected.json"
  done
done
