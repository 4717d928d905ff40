#!/bin/bash
# Records ../{paced,saturated}/{normal,oob,disable-oob}/run-N.log.gz, and ../ab/*/run-N.txt, in about twelve minutes.
# Needs Debian's ruby, unicorn, nginx and apache2-utils. Loopback only: ports 18080 and 18081.
# Usage: ./capture.sh [ROUNDS [LOADS]], where LOADS is some of 'paced saturated ab'.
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

  mkdir -p "../$load/$mode"
  if [ "$load" = ab ]; then
    ab -q -n 100 -c 8 http://127.0.0.1:18080/recipes >/dev/null # warm-up
    ab -q -n 600 -c 8 http://127.0.0.1:18080/recipes >"../ab/$mode/run-$round.txt"
    stop_servers
  else
    ruby load.rb "$load" "$round"
    stop_servers
    gzip -9n <"$scratch/access.log" >"../$load/$mode/run-$round.log.gz"
  fi
  echo "$load $mode $round: $(grep 'live objects' "$scratch/unicorn.log")"
}

for round in $(seq "${1:-5}"); do
  for load in ${2:-paced saturated ab}; do
    for turn in 0 1 2; do
      record "$load" "${modes[(round - 1 + turn) % 3]}" "$round"
    done
  done
done
ruby expected.rb
