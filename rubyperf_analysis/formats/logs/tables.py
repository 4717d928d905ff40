"""The logs that write one record for each request or job. Each is a table from its keys and units to our columns.

`keys` has the form of `--log-keys`: `COLUMN=KEY`, with `|` before a key to try next and `:UNIT` after a time.
A dot goes into a nested object. `USUAL_KEYS` holds for every column that a table does not name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rubyperf_analysis.formats.base import Stream

USUAL_KEYS = (
    "time=@timestamp|timestamp|time|ts method=method path=path|uri|url status=status|status_code "
    "request_id=request_id|correlation_id pid=pid server=hostname|dyno "
    "client=remote_ip|client_ip|ip|remote_addr user_agent=user_agent|ua error=error|exception|exception.class"
)
_NUMBER, _ANY = r"[0-9]", ""
_CHANNEL = r'[\w:]*(?:Channel|Connection)(?:[" ]|$)'


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    capture: str
    stream: Stream
    keys: str
    when: Mapping[str, str] = field(default_factory=dict)
    """The keys that each of its records has, at any depth, with how their values begin. `a|b` is either key."""
    unless: Mapping[str, str] = field(default_factory=dict)
    """Any of these makes the record another program's."""
    line: str | None = None
    """For a log that is neither JSON nor key=value: a pattern whose named groups are the keys."""
    words: tuple[str, ...] = ()
    """With `line`: one of these is in most of its records."""
    outcomes: tuple[str, str, str] | None = None
    """For jobs: what the column `outcome` matches where an attempt starts, is done, and fails."""
    echoes: bool = False
    """It writes each record both to its logger and to the terminal, which may be one file."""
    cut: str | None = None
    """What a last line that is cut short matches, where it might still pass for whole."""


_LOGRAGE = "controller=controller action=action duration=duration:ms|duration_ms:ms db=db:ms|db_runtime:ms "
_IS = " *(?:=>|:) *"
_SIDEKIQ = ("^start$", "^(?:done$|done: )", "^(?:fail$|fail: )")
_SIDEKIQ_CUT = r"(?:elapsed=[0-9.]*(?: [A-Z]*)?:?|INFO:)(?: (?:d|do|don|f|fa|fai)?)?$|(?:done|fail): [0-9.]* ?s?e?$"

TABLES = (
    Table(
        "lograge",
        "lograge log",
        "copy log/production.log, written with config.lograge.enabled = true",
        "application",
        _LOGRAGE + "view=view:ms|view_runtime:ms allocations=allocations",
        when={"controller": _ANY, "action": _ANY, "duration|duration_ms": _NUMBER},
        unless={"controller": _CHANNEL, "duration_s|payload": _ANY},
        cut=r"controller=.*(?: [a-z]*=?| (?:duration|view|db)=[0-9]*\.?[0-9]?)$|^[^\"]*method=[^ ]* [^ ]*$",
    ),
    Table(
        "action-cable",
        "lograge log of Action Cable",
        "copy log/production.log, written with config.lograge.enabled = true",
        "cable",
        _LOGRAGE,
        when={"controller": _CHANNEL, "action": _ANY, "duration": _NUMBER},
    ),
    Table(
        "gitlab",
        "GitLab request log",
        "copy production_json.log or api_json.log",
        "application",
        "controller=controller action=action duration=duration_s:s db=db_duration_s:s view=view_duration_s:s "
        "waited=queue_duration_s:s queries=db_count cached_queries=db_cached_count allocations=mem_objects",
        when={"db_duration_s": _NUMBER, "duration_s": _NUMBER, "method": _ANY},
    ),
    Table(
        "semantic-logger",
        "rails_semantic_logger log",
        "copy the log, written with config.rails_semantic_logger.format = :json",
        "application",
        "controller=payload.controller action=payload.action method=payload.method path=payload.path "
        "status=payload.status duration=duration_ms:ms db=payload.db_runtime:ms view=payload.view_runtime:ms "
        "allocations=payload.allocations queries=payload.queries_count cached_queries=payload.cached_queries_count "
        "server=host thread=thread request_id=named_tags.request_id|payload.request_id|tags "
        "client=named_tags.ip|named_tags.remote_ip|payload.remote_ip error=exception.name ignore=name",
        when={"payload": _ANY, "message": "Completed #", "duration_ms": _NUMBER},
    ),
    Table(
        "semantic-logger",
        "rails_semantic_logger log",
        "copy log/production.log",
        "application",
        "controller=controller action=action duration=duration:ms db=db:ms view=view:ms thread=thread",
        # Its text form, which ends with a hash as Ruby or Amazing Print shows it, in any order.
        line=r"\[(?P<pid>[0-9]+):(?P<thread>[^\]]*)\] (?:[^\"]*?(?P<request_id>[0-9a-f-]{32,36}))?.*?"
        r"\((?P<duration>[0-9][0-9.hms ]*)\) (?P<controller>[^ ]+) -- Completed #(?P<action>[^ ]+) -- "
        rf'(?:[{{ :]method{_IS}"(?P<method>[A-Z]+)"|[ :]path{_IS}"(?P<path>[^"]*)"|[ :]status{_IS}(?P<status>[0-9]+)'
        rf'|view_runtime{_IS}(?P<view>[0-9.]+)|db_runtime{_IS}(?P<db>[0-9.]+)|"(?:[^"\\]|\\.)*"|[^"])*',
        words=(" -- Completed #",),
    ),
    Table(
        "rack",
        "Rack::CommonLogger log",
        "copy what Unicorn, Sinatra or `puma --log-requests` prints",
        "application",
        "duration=seconds:s bytes=bytes client=client",
        line=r'(?P<client>[^ ,]+)(?:, [^ ,]+)* - [^ ]+ \[(?P<time>[^\]]+)\] "(?P<method>[^ "]+) (?P<path>[^ ]*)[^"]*" '
        r"(?P<status>[0-9]{3}) (?P<bytes>[0-9]+|-) (?P<seconds>[0-9]+\.[0-9]{4}) *$",
        words=('] "',),
        cut=r'\] "[^"]*(?:"(?: [0-9]*(?: [0-9-]*(?: [0-9]*\.?[0-9]{0,3})?)?)?)?$',
    ),
    Table(
        "heroku",
        "Heroku router log",
        "heroku logs --tail --dyno router > router.log",
        "proxy",
        # `service` is the time that the dyno took, with any wait in its queue.
        "duration=service:ms upstream_time=service:ms upstream=dyno bytes=bytes client=fwd error=code",
        when={"dyno": _ANY, "at": "info|warning|error", "service": _ANY, "path": _ANY},
        cut=r"at=(?:info|warning|error) (?:[^s]|s[^t])*$| service=[^ ]*(?: [a-z]*| status=[0-9]{0,2})?$",
    ),
    Table(
        "aws-alb",
        "AWS load balancer log",
        "turn on the load balancer's access logs, and copy them from S3",
        "proxy",
        # Its other two times are the load balancer's own, and leave out the client.
        "duration=target_time:s upstream_time=target_time:s upstream=target bytes=sent client=client",
        line=r"(?P<time>[0-9T:.-]{26}Z) [^ ]+ (?P<client>[^ ]+):[0-9]+ (?P<target>[^ ]+) [0-9.-]+ "
        r"(?P<target_time>[0-9.-]+) [0-9.-]+ (?P<status>[0-9]{3}) [0-9-]+ [0-9]+ (?P<sent>[0-9]+) "
        r'"(?P<method>[^ ]+) (?:[a-z]+://[^/ ]*)?(?P<path>[^ ]*) [^"]*" "(?P<user_agent>[^"]*)"',
        words=("Z app/",),
    ),
    Table(
        "haproxy",
        "HAProxy log",
        "copy its log, written with `option httplog`",
        "proxy",
        "start=accepted duration=total:ms waited=queued:ms upstream_header_time=response:ms upstream=server "
        "bytes=bytes client=client retries=retries field.backend=backend",
        line=r"(?P<client>[^ ]+):[0-9]+ \[(?P<accepted>[^\]]+)\] [^ ]+ "
        r"(?P<backend>[^ /]+)/(?:<[A-Z]+>|(?P<server>[^ ]+)) "
        r"-?[0-9]+/(?P<queued>-?[0-9]+)/-?[0-9]+/(?P<response>-?[0-9]+)/\+?(?P<total>[0-9]+) (?P<status>-?[0-9]+) "
        r"\+?(?P<bytes>[0-9]+) [^ ]+ [^ ]+ [^ ]{4} (?:[0-9]+/){4}\+?(?P<retries>[0-9]+) [0-9]+/[0-9]+ (?:\{[^}]*\} )*"
        r'"(?P<method>[^ "]+) ?(?P<path>[^ "]*)',
        words=('/0 "', "/0 {"),
        cut=r' [0-9]+/[0-9]+ (?:\{[^}]*\} )*"[^ "]* ?[^ "]*$',
    ),
    Table(
        "traefik",
        "Traefik access log",
        "copy its access log, written with --accesslog.format=json",
        "proxy",
        "start=StartUTC duration=Duration:ns upstream_time=OriginDuration:ns upstream=ServiceAddr method=RequestMethod "
        "path=RequestPath status=DownstreamStatus bytes=DownstreamContentSize client=ClientHost retries=RetryAttempts "
        "user_agent=request_User-Agent request_id=downstream_X-Request-Id|request_X-Request-Id",
        when={"DownstreamStatus": _NUMBER, "Duration": _NUMBER},
    ),
    Table(
        "kamal-proxy",
        "kamal-proxy log",
        "kamal proxy logs --lines 100000 > proxy.log",
        "proxy",
        "duration=duration:ns bytes=resp_content_length upstream=target field.service=service field.host=host",
        when={"resp_content_length": _ANY, "msg": "Request", "duration": _NUMBER},
    ),
    Table(
        "caddy",
        "Caddy access log",
        "copy its log, written with the directive `log`",
        "proxy",
        "duration=duration:s bytes=size method=request.method path=request.uri field.host=request.host "
        "client=request.client_ip|request.remote_ip|request.remote_addr user_agent=request.headers.User-Agent "
        "request_id=resp_headers.X-Request-Id|request.headers.X-Request-Id runtime=resp_headers.X-Runtime:s",
        when={"logger": r"http\.log\.access", "request": _ANY, "duration": _NUMBER},
    ),
    Table(
        "thruster",
        "Thruster log",
        "copy what the container of a Rails 8 application prints",
        "proxy",
        "duration=dur:ms bytes=resp_content_length field.cache=cache",
        when={"dur": _NUMBER, "msg": "Request", "path": _ANY},
    ),
    Table(
        "sidekiq",
        "Sidekiq log",
        "bundle exec sidekiq > sidekiq.log",
        "jobs",
        "job=class job_id=jid thread=tid duration=elapsed:s outcome=message",
        # Sidekiq 6 and 7 put the level after the pairs. Sidekiq 8 puts it first, and only a colon after them.
        line=r"pid=(?P<pid>[0-9]+) tid=(?P<tid>[0-9a-z]+)"
        r"(?: class=(?P<class>[^ ]*[^ :])| jid=(?P<jid>[^ :]+)| elapsed=(?P<elapsed>[0-9.]+)| [^ ]*[^ :])*?"
        r": (?P<message>.*[^ ])",
        words=(" elapsed=",),
        outcomes=_SIDEKIQ,
        cut=_SIDEKIQ_CUT,
    ),
    Table(
        "sidekiq",
        "Sidekiq log",
        "bundle exec sidekiq > sidekiq.log",
        "jobs",
        "job=ctx.class job_id=ctx.jid thread=tid duration=ctx.elapsed:s queue=ctx.queue outcome=msg ignore=ctx.bid",
        when={"lvl": _ANY, "tid": _ANY, "msg": _ANY},
        outcomes=_SIDEKIQ,
    ),
    Table(
        "sidekiq",
        "Sidekiq log",
        "bundle exec sidekiq > sidekiq.log",
        "jobs",
        "job=class job_id=jid thread=tid duration=elapsed:s outcome=message",
        # Sidekiq 5 and older.
        line=r"(?P<pid>[0-9]+) TID-(?P<tid>[^ ]+)(?: (?P<class>[^ ]+) JID-(?P<jid>[^ ]+))?(?: BID-[^ ]+)? [A-Z]+: "
        r"(?P<message>(?:done|fail): (?P<elapsed>[0-9.]+) sec|.*[^ ])",
        words=(" sec",),
        outcomes=_SIDEKIQ,
        cut=_SIDEKIQ_CUT,
    ),
    Table(
        "gitlab-sidekiq",
        "Sidekiq log of GitLab or sidekiq-logstash",
        "copy /var/log/gitlab/sidekiq/current",
        "jobs",
        "job=wrapped|class job_id=jid duration=duration_s:s|duration:s db=db_duration_s:s queries=db_count queue=queue "
        "waited=scheduling_latency_s:s outcome=job_status error=exception.class|error_class "
        "ignore=retry|queue_namespace|idempotency_key|worker_id",
        when={"job_status": "start|done|fail", "jid": _ANY},
        outcomes=("^start", "^done", "^fail"),
    ),
    Table(
        "delayed-job",
        "Delayed Job log",
        "copy log/delayed_job.log",
        "jobs",
        "job=job job_id=id queue=queue duration=seconds:s outcome=message server=host",
        line=r"\[Worker\((?:[^)]* )?host:(?P<host>[^ ]+) pid:(?P<pid>[0-9]+)\)\] Job (?P<job>[^ ]+) (?:.* )?"
        r"\(id=(?P<id>[^ )]+)\)(?: \(queue=(?P<queue>[^)]*)\))? (?P<message>RUNNING|COMPLETED after "
        r"(?P<seconds>[0-9.]+)|FAILED (?:\([0-9]+ prior attempts\)|permanently) with (?P<error>[^ ]+))",
        words=("[Worker(",),
        outcomes=("^RUNNING", "^COMPLETED", "^FAILED"),
        echoes=True,
        cut=r"COMPLETED after [0-9]*\.?[0-9]{0,3}$",
    ),
    Table(
        "semantic-logger-jobs",
        "rails_semantic_logger log of jobs",
        "copy the log, written with config.rails_semantic_logger.format = :json",
        "jobs",
        "job=payload.job_class job_id=payload.job_id queue=payload.queue duration=payload.duration:ms outcome=message "
        "server=host thread=thread error=exception.name ignore=name|payload.event_name|payload.provider_job_id",
        when={"job_class": _ANY, "event_name": r"perform(?:_start)?\.active_job"},
        outcomes=("^Performing ", "^Performed ", "^Error performing "),
    ),
)
"""Where two of one stream tell of the same request, the earlier one is counted. So the outer proxy stands first."""
