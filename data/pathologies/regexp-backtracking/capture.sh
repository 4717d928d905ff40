#!/bin/bash
# Needs Debian's ruby, ruby-stackprof and linux-perf, and a Ruby with symbols in NEW_RUBY
# (Debian's is stripped, so perf cannot name match_at in it). Uses no network.
source "$(dirname "$0")/../common.sh"

new_ruby=${NEW_RUBY:?set NEW_RUBY to the path of a Ruby that is not stripped}
for variant in problem healthy; do
  ruby "$app/import.rb" "$variant" "$variant.dump"
  keep_stackprof "$variant.dump" "stackprof, wall, 1000 us, raw; $(version_of ruby); import.rb $variant"
  perf record -q -N -e cpu-clock -F 999 -g -o perf.data "$new_ruby" --disable-gems import.rb "$variant"
  keep_perf "$variant.perf" \
    "perf record -e cpu-clock -F 999 -g, perf script; $(version_of "$new_ruby"); ruby --disable-gems import.rb $variant"
done
