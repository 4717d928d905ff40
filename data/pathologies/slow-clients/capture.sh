#!/bin/bash
# Needs Debian's ruby, puma, nginx and apache2-utils. Loopback only.
source "$(dirname "$0")/../common.sh"

log_totals() {
  awk -F'\t' '{ print substr($7, 9), substr($6, 6) }' | sort -n | awk '
    function rank(percent) { return t[int((NR * percent + 99) / 100)] }
    { t[NR] = $1; total += $1; bytes += $2 }
    END {
      printf "\"totals\": {\"requests\": %d, \"skipped_lines\": 0, \"bytes\": %d, \"total_s\": %.3f,", NR, bytes, total
      printf "\"p50_s\": %s, \"p95_s\": %s, \"p99_s\": %s, \"max_s\": %s}", rank(50), rank(95), rank(99), t[NR]
    }'
}

setup="$(nginx -v 2>&1 | sed 's|.*nginx/|nginx |') in front of $(puma --version | sed 's/puma version/Puma/')"
for variant in problem healthy; do
  start_puma "$variant"
  request 20
  nginx -p "$app" -e stderr -c "$app/nginx.conf" &
  servers+=($!)
  wait_for . nginx.pid
  ruby clients.rb "$variant"
  stop_servers
  mv access.log "$variant.log"
  log_totals <"$variant.log" | keep "$variant.log" requests "$setup, $(version_of ruby); clients.rb $variant" \
    'awk and sort on the reqtime and size fields; nearest-rank percentiles'
done
