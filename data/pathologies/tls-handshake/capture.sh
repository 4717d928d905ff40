#!/bin/bash
# Needs Debian's ruby and ruby-stackprof. Loopback only.
source "$(dirname "$0")/../common.sh"

ruby server.rb 2>server.log &
servers+=($!)
wait_for ready server.log

for variant in problem healthy; do
  ruby "$app/storefront.rb" "$variant"
  keep_stackprof "$variant.dump" "stackprof, wall, 1000 us, raw; $(version_of ruby); storefront.rb $variant; 1500 calls"
done
