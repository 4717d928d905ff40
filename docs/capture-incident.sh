#!/bin/sh
# Gathers one host's captures for `rubyperf explain`. It needs no Python and no root, and changes no setting.
#
#   sh capture-incident.sh FOLDER [SECONDS]
#
# Run it in the Rails app's directory. These variables change what it reads:
#
#   NGINX_LOG        nginx's access log (default /var/log/nginx/access.log)
#   NGINX_ERROR_LOG  nginx's error log (default /var/log/nginx/error.log)
#   RAILS_LOG        the Rails log (default log/production.log)
#   DATABASE_LOG     PostgreSQL's log or MySQL's slow log (default: none)
#   OTHER_LOGS       more logs, with spaces between (default: log/puma*.log log/unicorn*.log log/sidekiq*.log)
#   EARLIER_MB       how much of each log to take from before the capture (default 0)
#   PIDS             pids to watch, with commas between (default: every Ruby process)
#   PUMA_STATS_URL   the /stats address of Puma's control server (default: none)
#   DATABASE         postgresql or mysql, for snapshots. psql reads PGHOST and ~/.pgpass, and mysql reads ~/.my.cnf
#   JOBS             sidekiq, for the sizes and delays of its queues. Sidekiq reads REDIS_URL
#   STACKPROF_DIR    where the app writes its profiles (default tmp/stackprof)
set -u
export LC_ALL=C S_TIME_FORMAT=ISO
umask 077 # The logs hold users' data.

folder=${1:-}
seconds=${2:-60}
earlier_mb=${EARLIER_MB:-0}
profiles=${STACKPROF_DIR:-tmp/stackprof}
ruby_names='ruby|bundle|puma|unicorn'
samplers=
followed=

say() { printf '%s\n' "$*" >&2; }
fail() { say "$*"; exit 2; }
have() { command -v "$1" >/dev/null; }
now() { date -u +%Y-%m-%dT%H:%M:%SZ; }

# Logs

# Prints a log's inode and size, which together show later whether it was rotated.
position() { [ -f "$1" ] && [ -r "$1" ] && echo "$(ls -iL "$1" | awk '{print $1}') $(($(wc -c <"$1")))"; }

# Usage: follow LOG NAME [VARIABLE]
follow() {
  if start=$(position "$1"); then
    name=$2
    while [ -e "$folder/$name" ]; do name=other-$name; done
    : >"$folder/$name"
    followed="$followed$start	$name	$1
"
  else
    say "Skipping $2: cannot read $1.${3:+ Set $3 to its path.}"
  fi
}

copy_new_lines() {
  printf %s "$followed" | while IFS='	' read -r start name log; do
    end=$(position "$log")
    skip=$((${start#* } - earlier_mb * 1000000))
    if [ "${end% *}" != "${start% *}" ] || [ "${end#* }" -lt "${start#* }" ]; then
      say "$log was rotated during the capture, so $name has only the lines written since then."
      skip=0
    fi
    if [ "$skip" -gt 0 ]; then
      # From one byte earlier, so that the first line, which is dropped, is the end of an older one.
      tail -c "+$skip" "$log" | tail -n +2
    else
      cat "$log"
    fi >"$folder/$name"
  done
}

# Samplers

# Usage: sample NAME COMMAND...
sample() {
  name=$1
  shift
  "$@" >"$folder/$name" &
  samplers="$samplers $!"
}

# Usage: every SECONDS COMMAND...
every() {
  pause=$1
  shift
  while :; do "$@"; sleep "$pause"; done
}

# The address holds a token, so curl reads it from a pipe: every user of the host can see a command's arguments.
puma_stats() {
  stats=$(printf 'url = "%s"\n' "$PUMA_STATS_URL" | curl -fs -m 2 -K -) &&
    printf '{"time":"%s",%s\n' "$(now)" "${stats#*\{}"
}

ps_rows() {
  date +%Y-%m-%dT%H:%M:%S%z
  if [ -n "${PIDS:-}" ]; then
    ps -o pid,pcpu,rss,comm -p "$PIDS"
  else
    ps -A -o pid,pcpu,rss,comm | grep -E "PID|$ruby_names"
  fi
}

# It loads Sidekiq's API and not the app. Its own name keeps it out of the Ruby processes that are watched.
sidekiq_queues() {
  exec bundle exec ruby -e '
    File.write("/proc/self/comm", "queue-stats")
    require "sidekiq"
    require "sidekiq/api"
    $stdout.sync = true
    loop do
      time, retries = Time.now.utc.strftime("%FT%TZ"), Sidekiq::RetrySet.new.size
      Sidekiq::Queue.all.each do |queue|
        puts "#{time} queue=#{queue.name} size=#{queue.size} latency=#{queue.latency.round(3)} retry_size=#{retries}"
      end
      sleep 2
    end'
}

# Databases. Each query reads statistics only, on one connection, and is given up after ten seconds.

ask_postgresql() { timeout 10 psql --no-psqlrc --no-password --csv -c "$1"; }
postgresql_statements() { ask_postgresql 'SELECT * FROM pg_stat_statements' >"$folder/pg_stat_statements.$1.csv"; }
postgresql_sessions() {
  ask_postgresql "SELECT now(), pid, datname, usename, application_name, state, wait_event_type, wait_event, xact_start,
      query_start, CASE wait_event_type WHEN 'Lock' THEN pg_blocking_pids(pid) ELSE '{}' END AS blocked_by, query
    FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
}

ask_mysql() { timeout 10 "$(command -v mariadb || echo mysql)" --batch -e "$1"; }
mysql_statements() {
  ask_mysql 'SELECT * FROM performance_schema.events_statements_summary_by_digest' >"$folder/digests.$1.tsv"
}
mysql_sessions() { sessions=$(ask_mysql 'SHOW FULL PROCESSLIST') && printf '%s\n%s\n' "$(now)" "$sessions"; }

stop() {
  # shellcheck disable=SC2086 # a list of pids
  kill $samplers 2>/dev/null
  samplers=
  rm -f "$profiles/on"
}

[ -n "$folder" ] || fail "Usage: sh capture-incident.sh FOLDER [SECONDS]"
case $seconds in *[!0-9]* | 0*) fail "SECONDS must be a whole number above 0, not '$seconds'." ;; esac
case $earlier_mb in *[!0-9]* | 0?*) fail "EARLIER_MB must be a whole number, not '$earlier_mb'." ;; esac
case ${JOBS:-} in '' | sidekiq) ;; *) fail "JOBS must be sidekiq, not '$JOBS'." ;; esac
case ${DATABASE:-} in
  '') ;;
  postgresql) sessions_name=pg_stat_activity.csv ;;
  mysql) sessions_name=processlist.txt ;;
  *) fail "DATABASE must be postgresql or mysql, which also serves for MariaDB." ;;
esac
[ -z "$(ls -A "$folder" 2>/dev/null)" ] || fail "$folder is not empty. Give a new folder, so that two captures do not mix."
mkdir -p "$folder" || exit 2
trap stop EXIT
trap 'exit 129' HUP
trap 'say "Stopping early."' INT TERM

counting=
if [ -n "${DATABASE:-}" ]; then
  if "${DATABASE}_statements" start; then
    counting=yes
  else
    say "Skipping the database's counts of statements, for the reason above."
  fi
  sample "$sessions_name" every 5 "${DATABASE}_sessions"
fi

follow "${NGINX_LOG:-/var/log/nginx/access.log}" access.log NGINX_LOG
follow "${NGINX_ERROR_LOG:-/var/log/nginx/error.log}" error.log NGINX_ERROR_LOG
follow "${RAILS_LOG:-log/production.log}" production.log RAILS_LOG
[ -z "${DATABASE_LOG:-}" ] || follow "$DATABASE_LOG" "${DATABASE_LOG##*/}" DATABASE_LOG
for log in ${OTHER_LOGS:-log/puma*.log log/unicorn*.log log/sidekiq*.log}; do
  if [ -e "$log" ] || [ -n "${OTHER_LOGS:-}" ]; then follow "$log" "${log##*/}"; fi
done

[ -z "${JOBS:-}" ] || sample queue-stats.log sidekiq_queues

if have vmstat; then
  sample vmstat.txt vmstat -t 1
else
  say "Skipping the host's CPU: vmstat is missing. It is in the procps package."
fi

if have pidstat && [ -n "${PIDS:-}" ]; then
  sample pidstat.txt pidstat -h -u -r -p "$PIDS" 1
elif have pidstat; then
  sample pidstat.txt pidstat -h -u -r -p ALL -C "$ruby_names" 1
elif have ps; then
  say "Using ps for memory: pidstat is missing. It is in the sysstat package."
  sample ps.txt every 1 ps_rows
else
  say "Skipping the processes: pidstat and ps are missing. They are in the sysstat and procps packages."
fi

if [ -n "${PUMA_STATS_URL:-}" ] && have curl; then
  sample puma-stats.jsonl every 1 puma_stats
elif [ -n "${PUMA_STATS_URL:-}" ]; then
  say "Skipping Puma's stats: curl is missing."
fi

# The app profiles itself while the file "on" exists. See "Add a profile" in capturing.md.
profiling=
if [ -w "$profiles" ] && touch "$folder/.started" "$profiles/on"; then
  profiling=yes
else
  say "Skipping the profile: $profiles is missing or read-only. Set STACKPROF_DIR if the app writes profiles elsewhere."
fi

say "Capturing for $seconds seconds. Ctrl-C stops early and keeps what there is."
sleep "$seconds" &
samplers="$samplers $!"
wait $!
stop
copy_new_lines
[ -z "$counting" ] || "${DATABASE}_statements" end

if [ -n "$profiling" ]; then
  sleep 3 # Each worker needs a moment to write its dump.
  find "$profiles/" -name '*.dump' -newer "$folder/.started" -exec cp {} "$folder" \;
  rm "$folder/.started"
  ls "$folder"/*.dump >/dev/null 2>&1 || say "No profile appeared in $profiles. Is the profiler installed, and did a request arrive?"
fi

for file in "$folder"/*; do
  if [ -f "$file" ] && [ ! -s "$file" ]; then
    say "Leaving out ${file##*/}: nothing was written to it."
    rm "$file"
  fi
done
[ -n "$(ls "$folder")" ] || fail "Nothing was captured."
say "Wrote $folder:"
ls "$folder"
