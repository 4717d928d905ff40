#!/bin/bash
# Records ../{paced,saturated}/{normal,oob,disable-oob}/run-N.log.gz, in about ten minutes.
# Needs Debian's ruby, unicorn and nginx. Loopback only: ports 18080 and 18081.
# Usage: ./capture.sh [ROUNDS]
#
# Every run has fresh servers. Each round runs all three configurations and
# rotates their order, so that drift in the machine falls on them alike.
set -euo pipefail
cd "$(dirname "$0")"

modes=(normal oob disable-oob)
scratch=$(mktemp -d)
servers=()

stop_servers() {
  if ((${#servers[@]})); then
    kill -QUIT "${servers[@]}" || true
    wait "${servers[@]}" || true
  fi
  servers=()
}
trap 'stop_servers; rm -rf "$scratch"' EXIT

record() {
  local load=$1 mode=$2 round=$3 ready=0
  rm -f "$scratch/access.log"
  : >"$scratch/unicorn.log"
  nginx -p "$scratch" -e stderr -c "$PWD/nginx.conf" &
  servers+=($!)
  GC_MODE=$mode unicorn -E none -c unicorn.rb config.ru 2>>"$scratch/unicorn.log" &
  servers+=($!)
  for _ in {1..300}; do
    ready=$(grep -c 'worker=. ready' "$scratch/unicorn.log" || true)
    ((ready == 2)) && break
    sleep 0.1
  done
  ((ready == 2)) || { cat "$scratch/unicorn.log" >&2; exit 1; }

  ruby load.rb "$load" "$round"
  stop_servers
  mkdir -p "../$load/$mode"
  gzip -9n <"$scratch/access.log" >"../$load/$mode/run-$round.log.gz"
  echo "$load $mode $round: $(grep 'live objects' "$scratch/unicorn.log")"
}

for round in $(seq "${1:-5}"); do
  for load in paced saturated; do
    for turn in 0 1 2; do
      record "$load" "${modes[(round - 1 + turn) % 3]}" "$round"
    done
  done
done
ruby expected.rb
