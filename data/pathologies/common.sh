# Shared by each NAME/capture.sh, which sources it. Needs bash, awk and Debian's ruby.
#
# Copies the workload to APP_DIR and runs it there, so that the paths in a
# capture are those of a deployed app. APP_DIR must not exist; it is removed on exit.
set -euo pipefail
export LC_ALL=C.UTF-8

out=$(cd "$(dirname "$0")" && pwd)
app=${APP_DIR:-/srv/app}
servers=()

stop_servers() {
  if ((${#servers[@]})); then
    kill "${servers[@]}" || true
    wait "${servers[@]}" || true
  fi
  servers=()
}

mkdir "$app"
trap 'stop_servers; rm -rf "$app"' EXIT
find "$out" -maxdepth 1 \( -name '*.rb' -o -name '*.ru' -o -name '*.conf' \) -exec cp {} "$app" \;
cd "$app"

# wait_for PATTERN FILE
wait_for() {
  for _ in {1..300}; do
    grep -qs "$1" "$2" && return
    sleep 0.1
  done
  echo "no '$1' in $2 after 30 s:" >&2
  cat "$2" >&2
  exit 1
}

version_of() { "$1" -e 'print "Ruby #{RUBY_VERSION}"'; }

# keep FILE KIND HOW ORACLE, with the JSON members "totals" and perhaps "rows" on standard input.
# Stores FILE beside the script, compressed if over 30 KB, and writes its .expected.json.
keep() {
  local file=$1
  rm -f "$out/$file"{,.gz}{,.expected.json}
  if (($(wc -c <"$file") > 30000)); then
    gzip -9n <"$file" >"$out/$file.gz"
    file+=.gz
  else
    cp "$file" "$out"
  fi
  ruby -rjson -e '
    kind, how, oracle = ARGV
    puts JSON.pretty_generate({ how: how, oracle: oracle, kind: kind }.merge(JSON.parse("{#{$stdin.read}}")))
  ' "$2" "$3" "$4" >"$out/$file.expected.json"
}

# Adds up the rows of the strace table on standard input, and lists the five most frequent calls.
table_totals() {
  awk '$1 ~ /^[0-9]/ && $NF != "total" { print $4, (NF == 6 ? $5 : 0), $NF }' | sort -rn | awk '
    { calls += $1; errors += $2 }
    NR <= 5 { rows = rows (NR > 1 ? "," : "") sprintf("{\"name\": \"%s\", \"calls\": %d, \"errors\": %d}", $3, $1, $2) }
    END { printf "\"totals\": {\"calls\": %d, \"errors\": %d}, \"rows\": [%s]", calls, errors, rows }'
}

# keep_strace_table FILE HOW
keep_strace_table() {
  table_totals <"$1" | keep "$1" calls "$2" "the rows of strace's table, added up with awk"
}

# keep_strace_raw FILE HOW. FILE comes from strace -C: its closing table is the answer, and is cut off.
keep_strace_raw() {
  sed -n '/^% time/,$p' "$1" >table.txt
  sed -i '/^% time/,$d' "$1"
  table_totals <table.txt | keep "$1" calls "$2" "strace's own table of the same run (-C), removed from the capture"
}

# keep_stackprof FILE HOW
keep_stackprof() {
  stackprof "$1" --limit 5 | tr -d '()' | awk '
    $1 == "Samples:" { samples = $2 }
    $1 == "GC:" { gc = $2 }
    $1 ~ /^[0-9]+$/ && NF == 5 && $5 ~ /[#.]/ {
      rows = rows (rows ? "," : "") sprintf("{\"name\": \"%s\", \"self_samples\": %d, \"total_samples\": %d}", $5, $3, $1)
    }
    END { printf "\"totals\": {\"samples\": %d, \"gc_samples\": %d}, \"rows\": [%s]", samples, gc, rows }' |
    keep "$1" profile "$2" "the stackprof command's text report"
}

# keep_perf FILE HOW. Turns perf.data into FILE.
keep_perf() {
  perf script -i perf.data >"$1"
  perf report -i perf.data --stats | awk '/SAMPLE events/ && !seen++ { printf "\"totals\": {\"samples\": %d}", $3 }' |
    keep "$1" profile "$2" "perf report --stats on the same recording"
}

# start_puma VARIANT. Serves config.ru on 127.0.0.1:18091.
start_puma() {
  rm -f puma.log
  VARIANT=$1 puma -e production -t 3:3 -b tcp://127.0.0.1:18091 config.ru >puma.log 2>&1 &
  puma_pid=$!
  servers+=("$puma_pid")
  wait_for 'Ctrl-C' puma.log
}

request() {
  ab -q -n "$1" http://127.0.0.1:18091/products >ab.log
  if grep Non-2xx ab.log >&2; then exit 1; fi
}

# trace_puma REQUESTS STRACE_OPTION... Attaches to the running Puma, so that its boot stays out of the capture.
trace_puma() {
  local requests=$1 tracer
  shift
  rm -f strace.log
  strace -f "$@" -p "$puma_pid" 2>strace.log &
  tracer=$!
  wait_for attached strace.log
  request "$requests"
  sleep 0.1
  kill "$tracer"
  wait "$tracer" || true
}

# strace_puma_twins TABLE_REQUESTS RAW_REQUESTS
strace_puma_twins() {
  local variant setup
  for variant in problem healthy; do
    setup="attached to a warm $(puma --version | sed 's/puma version/Puma/'), $(version_of ruby); config.ru, $variant"
    start_puma "$variant"
    request 20
    trace_puma "$1" -c -o "$variant.strace-c.txt"
    keep_strace_table "$variant.strace-c.txt" "strace -f -c, $setup; $1 requests"
    trace_puma "$2" -C -tt -T -o "$variant.strace"
    keep_strace_raw "$variant.strace" "strace -f -tt -T, $setup; $2 requests"
    stop_servers
  done
}
