"""The tables that turn a message into its pattern and its topic.

A pattern is made of the words in these tables, and of an exception's class. So no value of a user's can be in one.
"""

# ruff: noqa: E501

from typing import NamedTuple

from rubyperf_analysis.kinds.messages import Topic


class Shape(NamedTuple):
    writer: str
    text: str
    """A regular expression for how the message begins. Its group `pid` is the process that the message is about,
    and `slot` the number of a Puma worker."""
    pattern: str | None
    """`${name}` stands for a group of `text`, which must match only fixed words. None drops the message."""
    topic: Topic | None = None


_PID = "(?P<pid>[0-9]{1,9})"
_SIGNAL = "(?P<signal>SIG(?:KILL|TERM|QUIT|INT|ABRT|IOT|SEGV|BUS|HUP))"
_STATE = "(?:up|down|starting|crashed|complete|idle)"
_RUBY = "(?P<program>ruby|bundle|puma|unicorn|pitchfork|sidekiq|rails|passenger)"
_PROGRAM = f"(?:{_RUBY}|(?P<other>postgres|mysqld|mariadbd|redis|memcached|nginx))"
_UNIT = f"[a-zA-Z0-9@_.-]*?{_RUBY}[a-zA-Z0-9@_.-]*[.]service: "
_OOM = "(?:Memory cgroup o|O)ut of memory[^:]*: Killed process"
_ERRNO = "[(][0-9]+: "

SHAPES = (
    # Puma: lib/puma/{runner,launcher,cluster,single}.rb.
    Shape("puma", "Puma starting in (?P<mode>single|cluster) mode", "Puma starting in ${mode} mode", Topic.server_boot),
    Shape("puma", f"- Worker (?P<slot>[0-9]+) [(](?:PID|pid): {_PID}[)] booted", "Worker booted", Topic.worker_boot),
    Shape("puma", f"- Worker [0-9]+ [(](?:PID|pid): {_PID}[)] terminating", "Worker terminating"),
    Shape("puma", f"! Terminating timed out worker.*?(?:: {_PID})?$", "Terminating timed out worker", Topic.worker_timeout),
    Shape("puma", "Early termination of worker", "Early termination of worker", Topic.worker_exit),
    Shape("puma", "! Unable to (?P<what>start worker|load application)", "Unable to ${what}", Topic.worker_exit),
    Shape("puma", "! Detected parent died", "Detected parent died", Topic.worker_exit),
    Shape("puma", "- Gracefully (?:stopping|shutting down)", "Gracefully stopping", Topic.server_stop),
    Shape("puma", "- Starting phased worker restart", "Starting phased worker restart", Topic.deploy),
    Shape("puma", "[*] Restarting[.]{3}", "Restarting", Topic.deploy),
    # Gems that kill workers.
    Shape("puma_worker_killer", f"PumaWorkerKiller: Out of memory(?:.* to pid {_PID})?", "Out of memory, sending TERM to a worker", Topic.out_of_memory),
    Shape("puma_worker_killer", f"PumaWorkerKiller: Rolling Restart(?:.* to pid {_PID})?", "Rolling restart", Topic.worker_exit),
    Shape("unicorn", f"#<Unicorn::HttpServer.*: worker [(]pid: {_PID}[)] exceeds memory limit", "worker exceeds memory limit", Topic.out_of_memory),
    # Unicorn: lib/unicorn/http_server.rb. Pitchfork adds a generation and a pid.
    Shape("unicorn", "master process ready", "master process ready", Topic.server_boot),
    Shape("unicorn", "master complete", "master complete", Topic.server_stop),
    Shape("unicorn", "executing [\\[].*unicorn", "executing a new master", Topic.deploy),
    Shape("unicorn", f"worker=[0-9]+ (?:gen=[0-9]+ )?(?:pid={_PID} )?ready", "worker ready", Topic.worker_boot),
    Shape("unicorn", f"worker=[0-9]+ (?:gen=[0-9]+ )?(?:PID:|pid=){_PID} (?:timeout|timed out)", "worker timeout, killing", Topic.worker_timeout),
    Shape("unicorn", f"reaped #<Process::Status: pid {_PID} exit 0>", "reaped a worker that ended well"),
    Shape("unicorn", f"reaped #<Process::Status: pid {_PID} {_SIGNAL}", "reaped a worker after ${signal}", Topic.worker_exit),
    Shape("unicorn", f"reaped #<Process::Status: pid {_PID} ", "reaped a worker that failed", Topic.worker_exit),
    # Passenger.
    Shape("passenger", "Passenger core online", "Passenger core online", Topic.server_boot),
    Shape("passenger", "Passenger core shutdown finished", "Passenger core shutdown finished", Topic.server_stop),
    Shape("passenger", f"Process [(]pid={_PID}, .* no longer exists", "Process no longer exists", Topic.worker_exit),
    Shape("passenger", "Could not spawn process for application", "Could not spawn process", Topic.worker_exit),
    Shape("passenger", "(?:Returning HTTP 503 due to: )?Request queue full", "Request queue full", Topic.upstream_refused),
    Shape("passenger", "Sending 502 response: application did not send", "Application did not send a complete response", Topic.upstream_closed),
    # Sidekiq: lib/sidekiq/{cli,manager}.rb. Each version says once at boot which Ruby it runs in.
    Shape("sidekiq", "Running in (?:j|truffle)?ruby [0-9]", "Sidekiq starting", Topic.server_boot),
    Shape("sidekiq", "Bye!$", "Sidekiq stopped", Topic.server_stop),
    Shape("sidekiq", "Terminating [0-9]+ busy (?:worker )?threads", "Terminating busy threads"),
    # The job and the backtrace that are logged beside its exception.
    Shape("sidekiq", '[{]"context":|/[^ ]+:[0-9]+:in ', None),
    # Rack::Timeout, which also logs each request that ends in time.
    Shape("rack-timeout", "source=rack-timeout .*state=(?P<state>timed_out|expired)", "Request ${state}", Topic.request_timeout),
    # Dalli.
    Shape("dalli", "[^ ]+ failed [(]count: [0-9]+[)] .*(?:Timeout|timeout|timed out)", "memcached failed: timeout", Topic.service_timeout),
    Shape("dalli", "[^ ]+ failed [(]count: [0-9]+[)]", "memcached failed", Topic.service_refused),
    Shape("dalli", "[^ ]+:[0-9]+ is (?:still )?down", "memcached is down", Topic.service_refused),
    Shape("dalli", "[^ ]+:[0-9]+ is back", "memcached is back"),
    Shape("rack", "Warning! [a-zA-Z:]+ failed to save session", "Failed to save session"),
    # nginx.
    Shape("nginx", f"upstream timed out {_ERRNO}.* while connecting", "upstream timed out while connecting", Topic.upstream_timeout),
    Shape("nginx", f"upstream timed out {_ERRNO}", "upstream timed out", Topic.upstream_timeout),
    Shape("nginx", f"connect[(][)] .*failed {_ERRNO}Resource temporarily", "connect() failed: the upstream's listen queue is full", Topic.upstream_refused),
    Shape("nginx", f"connect[(][)] .*failed {_ERRNO}.* to upstream", "connect() to upstream failed", Topic.upstream_refused),
    Shape("nginx", "upstream prematurely closed", "upstream prematurely closed connection", Topic.upstream_closed),
    Shape("nginx", f"(?:recv|readv|writev|send)[(][)] failed {_ERRNO}.* upstream", "upstream reset the connection", Topic.upstream_closed),
    Shape("nginx", "no live upstreams while", "no live upstreams", Topic.no_live_upstreams),
    Shape("nginx", "upstream server temporarily disabled", "upstream server temporarily disabled"),
    Shape("nginx", "limiting (?P<what>requests|connections)(?:, excess| by zone)", "limiting ${what}", Topic.rate_limited),
    Shape("nginx", "[0-9]+ worker_connections are not enough", "worker_connections are not enough"),
    Shape("nginx", "(?P<what>a client request body|an upstream response) is buffered", "${what} is buffered to a temporary file"),
    # Heroku's router and its dyno manager. A crash is told by the exit status too, which therefore has no topic.
    Shape("heroku", "at=error code=H10 ", "H10 App crashed", Topic.no_live_upstreams),
    Shape("heroku", "at=error code=H11 ", "H11 Backlog too deep", Topic.upstream_refused),
    Shape("heroku", "at=error code=H12 ", "H12 Request timeout", Topic.upstream_timeout),
    Shape("heroku", "at=error code=H13 ", "H13 Connection closed without response", Topic.upstream_closed),
    Shape("heroku", "at=error code=H14 ", "H14 No web dynos running", Topic.no_live_upstreams),
    Shape("heroku", "(?:sock=[a-z]+ )?at=error code=H18 ", "H18 Server request interrupted", Topic.upstream_closed),
    Shape("heroku", "at=error code=H19 ", "H19 Backend connection timeout", Topic.upstream_timeout),
    Shape("heroku", "at=error code=H20 ", "H20 App boot timeout", Topic.no_live_upstreams),
    Shape("heroku", "at=error code=H21 ", "H21 Backend connection refused", Topic.upstream_refused),
    Shape("heroku", "(?:sock=[a-z]+ )?at=(?:error|warning) code=(?P<code>H[0-9]{2}) ", "${code}"),
    Shape("heroku", "Error R10 [(]", "R10 Boot timeout", Topic.worker_timeout),
    Shape("heroku", "Error R14 [(]", "R14 Memory quota exceeded", Topic.memory_quota),
    Shape("heroku", "Error R15 [(]", "R15 Memory quota vastly exceeded", Topic.out_of_memory),
    Shape("heroku", "Error (?P<code>[RL][0-9]{2}) [(]", "${code}"),
    Shape("heroku", f"State changed from (?P<old>{_STATE}) to crashed", "State changed from ${old} to crashed", Topic.worker_exit),
    Shape("heroku", "State changed from starting to up", "State changed from starting to up", Topic.server_boot),
    Shape("heroku", "State changed from up to (?P<new>down|starting)", "State changed from up to ${new}", Topic.server_stop),
    Shape("heroku", "Process exited with status (?P<status>[0-9]{1,3})$", "Process exited with status ${status}"),
    Shape("heroku", "Release v[0-9]+ created by ", "Release created", Topic.deploy),
    Shape("heroku", "Cycling$", "Cycling"),
    # Linux: mm/oom_kill.c. Before 5.1 the victim is named on a line of its own.
    Shape("kernel", f"(?:{_OOM}|Killed process) {_PID} [(]{_PROGRAM}", "Out of memory: killed ${program}${other}", Topic.out_of_memory),
    Shape("kernel", f"(?:{_OOM}|Killed process) {_PID} [(]", "Out of memory: killed a process", Topic.out_of_memory),
    Shape("kernel", "(?:TCP: )?[^ ]*:? ?Possible SYN flooding on port", "Possible SYN flooding: a listen queue is full"),
    Shape("kernel", "nf_conntrack: (?:nf_conntrack: )?table full", "nf_conntrack: table full, dropping packet"),
    # systemd. A host has many units, so only one that is named for a Ruby program has a topic.
    Shape("systemd", f"{_UNIT}Main process exited, code=(?:killed|dumped|exited, status=[1-9])", "${program}: main process died", Topic.worker_exit),
    Shape("systemd", f"{_UNIT}Watchdog timeout", "${program}: watchdog timeout", Topic.worker_timeout),
    Shape("systemd", f"{_UNIT}Scheduled restart job", "${program}: scheduled restart", Topic.server_boot),
    Shape("systemd", "[^ ]+[.]service: Failed with result 'oom-kill'", "A service was killed for its memory", Topic.out_of_memory),
    Shape("systemd", "[^ ]+[.]service: Main process exited, code=(?:killed|dumped|exited, status=[1-9])", "A service's main process died"),
    Shape("systemd", "[^ ]+[.]service: Scheduled restart job", "A service's restart was scheduled"),
    # Ruby itself.
    Shape("ruby", "(?:[^ ]+ )?\\[BUG\\] ", "The interpreter crashed", Topic.worker_exit),
    Shape("ruby", "\\[FATAL\\] failed to allocate memory", "failed to allocate memory", Topic.out_of_memory),
)  # fmt: skip
"""Messages that are known by how they begin. The first that fits counts."""


class Phrase(NamedTuple):
    text: str
    """A regular expression for any part of an error, or for its class."""
    pattern: str
    topic: Topic


PHRASES = (
    Phrase("could not obtain a (?:database )?connection|ActiveRecord::ConnectionTimeoutError|Sequel::PoolTimeout", "could not obtain a connection from the pool", Topic.pool_timeout),
    Phrase("ConnectionPool::TimeoutError", "waited for a connection_pool", Topic.pool_timeout),
    Phrase("[Tt]oo many (?:connections|clients)|connection slots are reserved|max_user_connections|no more connections allowed|max number of clients", "too many connections", Topic.too_many_connections),
    Phrase("Lock ?[Ww]ait ?[Tt]imeout|due to lock timeout|could not obtain lock|database is locked", "lock wait timeout", Topic.lock_timeout),
    Phrase("deadlock detected|Deadlock found|ActiveRecord::Deadlocked", "deadlock", Topic.deadlock),
    Phrase("due to statement timeout|statement execution time exceeded|max_statement_time exceeded|ActiveRecord::StatementTimeout", "statement timeout", Topic.statement_timeout),
    Phrase("Rack::Timeout::Request", "request timeout", Topic.request_timeout),
    Phrase("No space left on device|Errno::ENOSPC|PG::DiskFull", "no space left on device", Topic.disk_full),
    Phrase("NoMemoryError|Cannot allocate memory|failed to allocate memory", "cannot allocate memory", Topic.out_of_memory),
    Phrase("PG::(?:ConnectionBad|UnableToSend|AdminShutdown)|could not connect to server|connection to server .*failed|Can't connect to (?:local )?(?:MySQL )?server|the database system is|ActiveRecord::(?:ConnectionFailed|DatabaseConnectionError)", "cannot reach the database", Topic.database_down),
    Phrase("server has gone away|Lost connection to (?:MySQL )?server|server closed the connection unexpectedly|terminating connection due to administrator", "lost the connection to the database", Topic.database_down),
    Phrase("(?:Read|Write|Open|Connect) ?[Tt]imeout|(?:Faraday|Redis|HTTP|RedisClient)::TimeoutError|Errors?::Timeout|ETIMEDOUT|IO timeout|(?:Connection|Operation) timed out|execution expired", "timed out", Topic.service_timeout),
    Phrase("ECONNREFUSED|Connection refused|CannotConnectError|EHOSTUNREACH|Failed to open TCP connection|getaddrinfo|No server available", "could not connect", Topic.service_refused),
    Phrase("ECONNRESET|Connection reset by peer", "connection reset", Topic.service_refused),
    Phrase("(?:returned|responded with|status|HTTP|code)[ :=]{1,3}429(?:[^0-9]|$)|Too ?Many ?Requests|Rate ?[Ll]imit", "rate limited", Topic.rate_limited),
    Phrase("(?:returned|responded with|status|HTTP|code)[ :=]{1,3}50[234](?:[^0-9]|$)|Service ?Unavailable|Bad ?Gateway", "a service answered 502, 503 or 504", Topic.service_refused),
)  # fmt: skip
"""What an exception, or a warning of no known shape, may say. The first that fits counts."""

WORDS = frozenset(
    """
    aborted accept access address after again allocate allowed already attempt attempts authentication authenticity
    authorization available backlog bad blocked body broken buffer buffered busy cache can can't cannot certificate
    chunked circuit client closed config configuration connect connecting connection connections could crashed csrf
    database deadline deadlock delaying deliver delivery denied deprecated deprecation died directory disabled
    disconnected discarded disk down dropped duplicate empty enough error errors exceeded exceeds exception exhausted
    exist exited expired failed failure fallback fatal fetch file files forbidden found from full handshake handshaking
    header heartbeat high host http ignored ignoring index intended invalid is job jobs kill killed large latency leak
    limit listen load lock locked long lost mail malformed many master max memory missing network no not on open out
    parameter parse peer permission pipe pool process query queue quota rate reached read reading reconnect reconnecting
    redis refused rejected request requests reset resolve resolved response restart retries retry retrying rollback
    route save send sending sent server service session shutdown signal size skipped skipping slow socket ssl stale
    stopped such temporarily thread threads throttled timed timeout to token too transaction unable unavailable
    unexpected unknown unpermitted unreachable upload upstream verify wait waited waiting warning while worker workers
    write writing
    """.split()  # noqa: SIM905
)
"""Of any other warning only these words are kept, which is enough to tell most warnings apart."""
