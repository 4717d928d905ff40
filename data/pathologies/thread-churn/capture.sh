#!/bin/bash
# Needs Debian's ruby and strace, and Ruby 3.3 or later in NEW_RUBY. Uses no network.
source "$(dirname "$0")/../common.sh"

new_ruby=${NEW_RUBY:?set NEW_RUBY to the path of Ruby 3.3 or later}
for variant in problem healthy; do
  setup="$(version_of "$new_ruby"); ruby --disable-gems jobs.rb $variant"
  strace -f -c -o "$variant.strace-c.txt" "$new_ruby" --disable-gems jobs.rb "$variant" 3000
  keep_strace_table "$variant.strace-c.txt" "strace -f -c; $setup 3000"
  strace -f -C -tt -T -o "$variant.strace" "$new_ruby" --disable-gems jobs.rb "$variant" 300
  keep_strace_raw "$variant.strace" "strace -f -tt -T; $setup 300"
done

# Ruby 3.1 reuses the native threads of finished Ruby threads, which hides the same churn from strace.
strace -f -c -o hidden-by-thread-cache.strace-c.txt ruby --disable-gems jobs.rb problem 3000
keep_strace_table hidden-by-thread-cache.strace-c.txt \
  "strace -f -c; $(version_of ruby); ruby --disable-gems jobs.rb problem 3000"
