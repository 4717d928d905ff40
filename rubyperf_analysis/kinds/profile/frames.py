"""Gives each frame a name that is the same in every run, a short path, a line and an owner.

The owner is the application, a gem or Ruby. It is told from the frame's file, or else from its name.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.kinds.base import Summary, cache_weakly

_ORIGIN = {"path": pl.String, "gem": pl.String, "is_app": pl.Boolean, "is_builtin": pl.Boolean}
_ADDRESS = Regex(r":?0x[0-9a-fA-F]{6,}")
_ANONYMOUS_OWNER = Regex(r"^#<(?:Class|Module)>[#.]")
_SINGLETON = Regex(r"^#?<(?:Class|Module)::?([\w:]+)>#")
_BLOCK = Regex(r"^(?:(?:block(?: \(\d+ levels\))?|rescue|ensure) in )+(?!<)")
_HAS_OWNER = Regex(r"[\w>][#.]\S")
_COMPILED_TEMPLATE = Regex(r"(?:^|[#. ])_(\w+?)_{1,3}\d{6,}_+\d+$")
_TEMPLATE_NAME = Regex(
    r"(?:\w*_)?app_views_(\w+?)_(?:(_\w+?)|(index|show|new|edit|application))((?:_(?:html|json|js|text|xml))?_[a-z]+)"
)

RUBY = "ruby"
UNNAMED_C_FUNCTIONS = ["(unknown) [c function]", "<c function>"]

_RUBY_FILE = Regex(r"\.(?:rb|ru|rake|erb|rhtml|haml|slim|jbuilder|builder|rabl|arb|rsb)$|(?:^|/)Rakefile$|^-e$")
_VERSION = r"-(?:\d[^/:]*|[0-9a-f]{12})"
_IN_GEM = [
    Regex(pattern)
    for pattern in (
        rf"gem:(?P<gem>[^:]+?){_VERSION}:(?P<rest>.+)",  # Vernier
        rf"(?:.*/)?(?:gems|extensions/[^/]+/[^/]+|vendor/cache)/(?P<gem>[^/]+?){_VERSION}/(?P<rest>.+)",
        r"(?:.*/)?vendor/(?:gems|plugins|engines)/(?P<gem>[^/]+)/(?P<rest>.+)",
        r"(?P<gem>[\w-]+?)-\d+\.\d[^/]*/(?P<rest>(?:lib|app)/.+)",  # memory_profiler
        r".*/(?:vendor|site)_ruby/(?:\d[\d.]*/)?(?P<rest>(?P<gem>[^/.]+).*)",
    )
]
_IN_RUBY = Regex(r"(?:rubylib:[^:]*:|.*/lib(?:64|/[\w-]+-linux-\w+)?/ruby/\d[\d.+]*/|/usr/share/ruby(?:gems)?/)(.+)")
_LIBRARY = Regex(r"(?:.*/)?(?:\[?(kernel)|(vmlinux)|([\w+]+?)(?:-[\d.]+)?\.(?:so|dylib|bundle)\b|(ruby)[\d.]*$)")
_APP_DIRECTORIES = "controllers|models|views|helpers|jobs|workers|services|mailers|serializers|components|graphql"
_ROOT = Regex(
    rf"(.*?/)(?:(?:engines|plugins|packs|components|modules|gems)/[^/]+/)?"
    rf"(?:app/(?:{_APP_DIRECTORIES})/|config/(?:initializers|environments)/|config\.ru$|vendor/bundle/)"
)

_CORE = (
    "Array BasicObject Benchmark BigDecimal Binding Class Comparable Complex ConditionVariable CGI CSV Data Date "
    "DateTime Delegator Digest Dir ENV ERB Encoding Enumerable Enumerator Exception FalseClass Fiber File FileUtils "
    "Fixnum Float Forwardable GC Hash IO IPAddr IPSocket Integer JSON Kernel Logger Marshal MatchData Math Method "
    "Module Monitor MonitorMixin Mutex Net NilClass Numeric Object ObjectSpace OpenSSL OpenStruct Pathname Proc "
    "Process Psych Queue Ractor Random Range Rational Regexp SecureRandom Set SizedQueue Socket BasicSocket Addrinfo "
    "String StringIO StringScanner Struct Symbol TCPServer TCPSocket Tempfile Thread Time Timeout TrueClass "
    "UNIXServer UNIXSocket URI UnboundMethod YAML Zlib Base64 Gem"
)
_NAMED_AS_GEM = (
    "ActiveRecord ActiveModel ActiveSupport ActiveJob ActiveStorage ActionView ActionMailer ActionCable Rack Puma "
    "Unicorn Pitchfork Raindrops Sidekiq Resque Redis Hiredis Dalli PG Mysql2 Trilogy SQLite3 Sequel I18n TZInfo Oj "
    "Jbuilder Nokogiri Loofah Sprockets Haml Slim Erubi Faraday Excon HTTParty HTTP HTTPClient Typhoeus Ethon Devise "
    "Warden Bootsnap Zeitwerk Bundler Rake StackProf Vernier Money Mail BCrypt Sinatra Grape GraphQL Mongo Kgio Listen"
)
_GEM_OF_CONSTANT = {
    **dict.fromkeys(_CORE.split(), RUBY),
    **{constant: constant.lower() for constant in _NAMED_AS_GEM.split()},
    **dict.fromkeys(("ActionController", "ActionDispatch", "AbstractController"), "actionpack"),
    "Arel": "activerecord",
    "Rails": "railties",
    "Concurrent": "concurrent-ruby",
    "RedisClient": "redis-client",
    "ConnectionPool": "connection_pool",
    "NIO": "nio4r",
}


class _Origin(NamedTuple):
    path: str | None = None
    gem: str | None = None
    is_app: bool = False
    is_builtin: bool = False
    """It is a C function, or other code without a source file of its own. Its cost is charged to its caller."""


@cache_weakly
def place_frames(summary: Summary) -> pl.DataFrame:
    """The `frames` table in its order, with these columns added.

    label       A name that is the same in every run. A template has its path, and a block its method's name.
    path        `app/...` or `lib/...` from the application's root, `GEM/lib/...`, or `ruby/...`.
    line        Where the frame begins, or else the first of its lines that was sampled.
    gem         `ruby` for the standard library. Null for the application, and where the owner is unknown.
    is_app      Without a file, as in a text report, this is judged from the name.
    is_builtin  A C function, or other code without a source file.
    """
    frames = summary.tables["frames"]
    placed = frames.hstack(place_names(frames))
    line = pl.coalesce("first_line", _find_first_lines(summary, placed))
    return placed.with_columns(line=pl.when(pl.col("path").is_not_null()).then(line))


def place_names(names: pl.DataFrame) -> pl.DataFrame:
    """From `name` and `file` to `label`, `path`, `gem`, `is_app` and `is_builtin`."""
    by_file = _find_origins(names["file"].drop_nulls().unique())
    rows = [
        _place_frame(name, by_file.get(file), has_files=bool(by_file)) for name, file in names["name", "file"].rows()
    ]
    return pl.DataFrame(rows, schema={"label": pl.String, **_ORIGIN}, orient="row")


def format_place(path: str | pl.Expr = "path", line: str | pl.Expr = "line") -> pl.Expr:
    """`path:line`, or as much of it as is known."""
    return pl.coalesce(pl.format("{}:{}", path, line), path)


def _place_frame(name: str, origin: _Origin | None, *, has_files: bool) -> tuple[str | bool | None, ...]:
    template = _COMPILED_TEMPLATE.search(name) if name[-1:].isdigit() else None
    if template and origin and origin.path:
        return (origin.path, *origin._replace(is_app=origin.gem is None, is_builtin=False))
    if template:
        return (_guess_template_path(template[1]), *_Origin(is_app=template[1].startswith("app_")))
    label = _SINGLETON.sub(r"\1.", _ANONYMOUS_OWNER.sub("", _BLOCK.sub("", _ADDRESS.sub("", name)))) or name
    if origin is None or (origin.is_builtin and origin.path is None):
        by_name = _guess_origin(label)
        # Among frames that have files, one without is a C function.
        origin = _Origin(gem=by_name.gem or (origin and origin.gem), is_builtin=True) if has_files else by_name
    if origin.path and not origin.is_builtin and not _HAS_OWNER.search(label):
        label = f"{label} ({origin.path.rpartition('/')[2]})"
    return (label, *origin)


def _guess_template_path(compiled: str) -> str:
    """Rails turns both slashes and dots into underscores, so only some of them can be told apart again."""
    if not (match := _TEMPLATE_NAME.fullmatch(compiled)):
        return compiled
    return f"app/views/{match[1]}/{match[2] or match[3]}{match[4].replace('_', '.')}"


def _find_first_lines(summary: Summary, placed: pl.DataFrame) -> pl.Series:
    unknown = pl.Series(dtype=pl.Int32).extend_constant(None, placed.height)
    stacks, lines = summary.tables.get("stacks"), summary.tables.get("lines")
    if not placed.filter(~pl.col("is_builtin"))["first_line"].has_nulls():
        return unknown
    if lines is None and stacks is not None:
        lines = stacks.drop_nulls("lines").select(frame="stack", line="lines").explode("frame", "line")
    if lines is None:
        return unknown
    lowest = lines.filter(pl.col("line") > 0).group_by("frame").agg(pl.col("line").min())
    return unknown.scatter(lowest["frame"], lowest["line"])


def _find_origins(files: Iterable[str]) -> dict[str, _Origin]:
    """The files are judged together, because those of the application tell where its root is."""
    sources = {file: _unwrap_file(file) for file in files}
    found = {file: _place_outside_app(source) for file, source in sources.items()}
    own = [sources[file] for file, origin in found.items() if origin is None]
    roots = sorted({match[1] for source in own if (match := _ROOT.match("/" + source))}, key=len)
    return {file: origin or _Origin(_strip_root(sources[file], roots), is_app=True) for file, origin in found.items()}


def _guess_origin(name: str) -> _Origin:
    """For a frame without a file. Gems keep their classes in a namespace, and applications mostly do not."""
    if not (match := re.match(r"([A-Z]\w*)((?:::\w+)*)[#.]", name)):
        return _Origin(is_builtin=True)
    if gem := _GEM_OF_CONSTANT.get(match[1]):
        return _Origin(gem=gem, is_builtin=gem == RUBY and match[1] != "Net")
    return _Origin(is_app=not match[2] or match[2].endswith(("Controller", "Job", "Worker")))


def _unwrap_file(file: str) -> str:
    """Ruby 3.3 says where an `eval` stands, and RubyGems hides its `require` behind `<internal:`."""
    match = re.fullmatch(r"\(eval at (.+):\d+\)|<internal:(/.+)>", file)
    return (match[1] or match[2] if match else file).replace("\\", "/").removeprefix("./")


def _place_outside_app(file: str) -> _Origin | None:
    is_ruby = bool(_RUBY_FILE.search(file))
    for pattern in _IN_GEM:
        if match := pattern.fullmatch(file):
            is_script = "." not in match["rest"]
            rest = match["rest"].removeprefix(match["gem"] + "/")
            return _Origin(f"{match['gem']}/{rest}", match["gem"], is_builtin=not (is_ruby or is_script))
    if match := _IN_RUBY.fullmatch(file):
        return _Origin(f"{RUBY}/{match[1]}", RUBY, is_builtin=not is_ruby)
    if is_ruby:
        return None
    if file.startswith(("<", "(")):
        return _Origin(gem=RUBY, is_builtin=True)
    library = _LIBRARY.match(file)
    name = next(filter(None, library.groups())) if library else None
    gem = {"vmlinux": "kernel", "libruby": RUBY}.get(name or "", name)
    return _Origin(file.rpartition("/")[2], gem, is_builtin=True)


def _strip_root(file: str, roots: list[str]) -> str:
    if root := next((root for root in roots if ("/" + file).startswith(root)), None):
        return ("/" + file).removeprefix(root)
    if not file.startswith("/"):
        return file
    in_lib = re.search(r"(?<!^/var)(?<!^/usr)/((?:lib|spec|test|script)/.+)", file)
    return in_lib[1] if in_lib else file.rpartition("/")[2]
