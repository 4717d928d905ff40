"""What a frame does, as far as its name and gem tell: its layer, whether it blocks, and which action or job it serves.

rbspy often gives a method without its class, and Ruby before 3.1 shows no C functions. So the Ruby methods that
block are listed beside the C functions, and a bare name counts only where no common class has another use for it.
"""

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.kinds.profile.frames import RUBY

_LABEL, _GEM = pl.col("label"), pl.col("gem")

ACTION = Regex(r"[A-Z][\w:]*(?:#\w+[?!]?)?")
"""How an action or a job's class is written."""

_CONTROLLER_METHOD = Regex(r"[A-Z][\w:]*Controller#\w+")
_JOB_METHOD = Regex(r"([A-Z][\w:]*)#perform")
_CLASS_FILE = Regex(r"(?:.*/)?app/(?:controllers/(\w[\w/]*_controller)|(?:jobs|workers|sidekiq)/([\w/]+))\.rb")
_VIEW_OF_ACTION = Regex(r"(?:.*/)?app/views/(?!layouts/|application/|shared/)([\w/]+)(?<!mailer)/([a-z]\w*)\.[\w.+]+")


def _match(gems: str = "", label: str = "", path: str = "", methods: str = "", c_functions: str = "") -> pl.Expr:
    """Whether any of these fits a frame. `label` and `path` are patterns, and the others lists of words.

    `c_functions` are those that rbspy gives without their class.
    """
    words = {"gem": gems.split(), "method": methods.split()}
    words["label"] = [f"{name} [c function]" for name in c_functions.split()]
    listed = [pl.col(column).is_in(names) for column, names in words.items() if names]
    found = [pl.col(column).str.contains(text) for column, text in (("label", label), ("path", path)) if text]
    return pl.any_horizontal(*listed, *found)


_GC = r"^\((?:garbage collection|marking|sweeping)\)$|^GC[.#](?:start|compact)$|^(?:rb_)?gc_(?:mark|sweep|start)"
_HTTP_GEMS = "faraday excon httparty http httpx httpclient typhoeus ethon curb rest-client patron grpc net-http"
_CACHE_GEMS = "redis redis-client hiredis hiredis-client dalli memcached solid_cache"
_JSON_GEMS = "json oj multi_json yajl-ruby jbuilder active_model_serializers blueprinter alba jsonapi-serializer"
_LAYERS = {
    "gc": _match(label=_GC),
    "logging": _match(
        "logger lograge semantic_logger",
        r"^(?:ActiveSupport::)?(?:Broadcast)?Logger\b|LogSubscriber#",
        r"^ruby/logger|/log_subscriber\.rb$",
    ),
    "database": _match("pg mysql2 trilogy sqlite3 tiny_tds ruby-oci8 mongo")
    | (_match("activerecord") & _match(methods="exec_no_cache exec_cache raw_execute perform_query")),
    "http": _match(_HTTP_GEMS, "^Net::HTTP", "^ruby/net/http"),
    "mail": _match("mail net-smtp", "^Net::SMTP"),
    "cache": _match(_CACHE_GEMS, "^ActiveSupport::Cache", "/active_support/cache"),
    "json": _match(_JSON_GEMS, "^(?:JSON|ActiveSupport::JSON|ActiveModel::Serializ)", "^ruby/json", "to_json as_json"),
    "orm": _match("activerecord activemodel arel sequel mongoid"),
    "views": _match("actionview haml slim erubi temple view_component phlex"),
}
"""The first that fits a frame counts."""

_BLOCKS_ON = {
    "sleep": _match(label=r"^Kernel[#.]sleep$", c_functions="sleep"),
    "lock": _match(
        label=r"^(?:Thread::)?(?:Mutex#(?:lock|synchronize|sleep)|ConditionVariable#wait"
        r"|(?:Sized)?Queue#(?:pop|deq|shift))$|^File#flock$"
        r"|^Monitor(?:Mixin)?#(?:mon_)?(?:enter|synchronize|wait_for_cond)$|^MonitorMixin::ConditionVariable#wait",
        c_functions="lock synchronize wait wait_for_cond flock",
    ),
    "thread": _match(label=r"^Thread#(?:join|value)$"),
    "process": _match(
        label=r"^Kernel[#.](?:system|`)$|^Process(?:::Status)?[#.]wait", c_functions="system ` waitpid waitpid2"
    ),
    "io": _match(
        label=r"^(?:IO|Kernel|NIO::Selector)[#.]select$|^IO#(?:wait|read$|readpartial|sysread|gets$|readline$)"
        r"|^[A-Za-z:]*(?:Socket|Server|Addrinfo)[#.](?:accept|connect$|recv$|recvfrom$|getaddrinfo|gethostby|sysread$)"
        r"|^TCPSocket[#.](?:initialize|open)$|^Kgio.*(?:wait|poll)|^Unicorn::Waiter#"
        r"|^PG::Connection#(?:(?:a?sync_)?(?:exec|query|prepare)|get_(?:last_)?result|block$)"
        r"|^(?:Mysql2::(?:Client|Statement)|Trilogy)#(?:_?query|execute|ping|connect)|^Ethon::Curl.*(?:perform|select)"
        r"|^(?:Hiredis::Ext::Connection|RedisClient::HiredisConnection)#_?read$",
        c_functions="wait_readable wait_writable readpartial sysread accept getaddrinfo "
        "exec_params exec_prepared _query",
    )
    | (~pl.col("is_app") & _match(methods="rbuf_fill _read_from_socket exec_no_cache exec_cache")),
}

_IS_SERVER = _match("puma unicorn pitchfork passenger sidekiq resque good_job solid_queue delayed_job")
IS_MAIN_LOOP = (
    (_match("puma") & _match(label="^Puma::(?:Single|Cluster|Launcher)", path="/puma/(?:single|cluster|launcher)"))
    | (_match("unicorn pitchfork") & _match(methods="master_sleep monitor_loop"))
    | (_match("sidekiq") & _match(label="^Sidekiq::CLI#", path=r"/sidekiq/cli\.rb"))
)
"""What a server's main thread, or its master process, runs. Requests and jobs run elsewhere."""
IS_WAITING_LOOP = IS_MAIN_LOOP | (_IS_SERVER & _match(methods="worker_loop handle_servers"))
IS_HOUSEKEEPING = _IS_SERVER | _match("concurrent-ruby listen timeout", "Reaper|^Timeout[.#]create_timeout_thread")
IS_DISPATCH = ~pl.col("is_app") & _match(methods="send_action perform_now execute_job")
"""It calls a controller's action, or a job."""
IS_WORK = (
    IS_DISPATCH | _match("actionpack") | (_IS_SERVER & _match(methods="process_client handle_request process perform"))
)
"""It runs only while a request or a job is being served."""
_FRAMEWORK = (
    "actionpack activesupport activejob actionmailer actioncable activestorage railties rack rack-session i18n tzinfo "
    "concurrent-ruby zeitwerk bootsnap sinatra grape"
)
_OWNERS = {
    "app": pl.col("is_app"),
    "kernel": _GEM == "kernel",
    "native": pl.col("is_builtin") & (_GEM.is_not_null() | pl.col("path").is_not_null()),
    "framework": _match(_FRAMEWORK) | _IS_SERVER,
    "stdlib": _GEM == RUBY,
    "gems": _GEM.is_not_null(),
}


def add_roles(placed: pl.DataFrame) -> pl.DataFrame:
    """Add `method`, `layer` (null for most frames), `blocks_on`, and `owner`: the layer where no other applies.

    `as_action`, `as_job` and `as_view` say what the frame would mean as an action's method, a job's, or a template.
    """
    method = _LABEL.str.replace(r" [(\[].*$", "").str.replace(r"^.*[#.]", "")
    return _add_actions(placed.with_columns(method=method)).with_columns(
        layer=pl.when(~pl.col("is_app")).then(_name_first_match(_LAYERS)),
        blocks_on=_name_first_match(_BLOCKS_ON),
        owner=_name_first_match(_OWNERS),
    )


def _name_first_match(tests: dict[str, pl.Expr]) -> pl.Expr:
    return pl.coalesce(pl.when(test).then(pl.lit(name)) for name, test in tests.items())


def _add_actions(frames: pl.DataFrame) -> pl.DataFrame:
    classes = frames["label"].str.extract(r"^([A-Z][A-Za-z0-9_:]*Controller)#").drop_nulls()
    spellings = {name.lower(): name for name in classes}
    candidates = frames.with_row_index("id").filter(pl.col("is_app") | pl.col("label").str.contains("Controller#"))
    rows = [
        (id, *_name_work(label, method, path, spellings))
        for id, label, method, path in candidates["id", "label", "method", "path"].rows()
    ]
    schema = {"id": pl.UInt32, "as_action": pl.String, "as_job": pl.String, "as_view": pl.String}
    found = pl.DataFrame(rows, schema=schema, orient="row")
    return frames.with_row_index("id").join(found, on="id", how="left", maintain_order="left").drop("id")


def _name_work(label: str, method: str, path: str | None, spellings: dict[str, str]) -> tuple[str | None, ...]:
    """`as_action`, `as_job` and `as_view` of one frame."""
    file = _CLASS_FILE.fullmatch(path or "")
    controller, job = file.groups() if file else (None, None)
    if _CONTROLLER_METHOD.fullmatch(label):
        return label, None, None
    if (named := _JOB_METHOD.fullmatch(label)) and (job or named[1].endswith(("Job", "Worker"))):
        return None, named[1], None
    if view := _VIEW_OF_ACTION.fullmatch(label):
        return None, None, f"{_derive_class(view[1] + '_controller', spellings)}#{view[2]}"
    if controller and "#" not in label and method.isidentifier():
        return f"{_derive_class(controller, spellings)}#{method}", None, None
    return None, _derive_class(job, spellings) if job and method == "perform" else None, None


def _derive_class(path: str, spellings: dict[str, str]) -> str:
    """As Rails derives it, unless the profile shows that the application spells it otherwise, as in `API::V1`."""
    name = "::".join("".join(word.capitalize() for word in part.split("_")) for part in path.split("/"))
    return spellings.get(name.lower(), name)
