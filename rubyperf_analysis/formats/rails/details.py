"""The templates, the statements and the waits of each request. Lines handled:

Rendered orders/show.html.erb within layouts/application (Duration: 6.0ms | Allocations: 681)
Rendered collection of products/_review.html.erb [3 times] (0.8ms)
CACHE Product Load (0.0ms)  SELECT "products".* FROM "products" WHERE "products"."id" = $1  [["id", 1]]
ASYNC Order Count (1.0ms) (db time 5.0ms)  SELECT COUNT(*) FROM "orders"
Kredis Proxy (0.3ms)  SET users:7:token ["secret"]          (no SQL, though it has the same form)
↳ app/controllers/carts_controller.rb:3:in `block in show'
Delivered mail 77aa_1@web1.mail (8010.2ms)
S3 Storage (93.1ms) Uploaded file to key: 3k2j
"""

import polars as pl

from rubyperf_analysis.common.distinct import map_distinct
from rubyperf_analysis.formats.databases.sql import make_fingerprints
from rubyperf_analysis.formats.logs.prefix import HEAD
from rubyperf_analysis.formats.rails.pairing import ROLE, Role
from rubyperf_analysis.kinds.requests.tables import microseconds

MESSAGE = pl.col("message")
WAITED = r"(?:Delivered mail|Sent mail to) .*\([0-9.]+ms\)$|(?:S3|GCS|AzureStorage) Storage \([0-9.]+ms\) "
_DATABASES = ("ActiveRecord", "MongoDB", "Mongoid", "Mongo", "Sequel", "Models")
DATABASE = f"(?:{'|'.join(_DATABASES)}): "
"""How a `Completed` line names the database's part."""
_TEMPLATE = r"^Rendered (?:layout |collection of )?[^ (][^ ]*(?: template)? "
_DURATION = r"\((?:Duration: )?[0-9.]+ms"

_PLAIN_VERBS = "SELECT|WITH|CALL|EXEC|SHOW|CREATE|ALTER|DROP|TRUNCATE|REFRESH|LOCK|PRAGMA"
_WRITING_VERBS = "INSERT|UPDATE|DELETE|REPLACE|MERGE"
_NAME = r'[\w."`\[\]]+'
# Redis and HTTP have these verbs too, so what follows them must be SQL as well.
_OPENINGS = (
    rf"(?:{_PLAIN_VERBS})\b",
    rf"(?:{_WRITING_VERBS})(?: *$| +/\*| +(?:INTO|FROM|IGNORE|OR|ALL)\b)",
    rf'(?:UPDATE|DELETE) +{_NAME}(?: *$|,| +[A-Z"`])',
    r"SET +(?:(?:SESSION|LOCAL|GLOBAL|NAMES|TIME|TRANSACTION|CONSTRAINTS|ROLE) +[\w']|[@\w.]+(?: *=| +TO\b))",
)
QUERY = rf'^[^"{{]*?\([0-9.]+ms\)(?: \(db time [0-9.]+ms\))?  [ (]*(?:(?im-u:{"|".join(_OPENINGS)})|/\*|-- |$)'
"""Transactions are no queries, as Rails counts them."""
_CLAUSES = "SET|FROM|WHERE|AND|OR|ON|JOIN|INNER|LEFT|GROUP|ORDER|HAVING|LIMIT|UNION|VALUES"
_CONTINUES = rf"^\s*(?:$|[()]|(?:{_PLAIN_VERBS}|{_WRITING_VERBS}|{_CLAUSES}) )"
_BINDS = r"(?s)  \[(?:\[|nil|\").*"


def _parse_us(milliseconds: pl.Expr) -> pl.Expr:
    return microseconds(milliseconds.cast(pl.Float64, strict=False) / 1000)


def join_statements(lines: pl.DataFrame) -> pl.DataFrame:
    """Join the later lines of a statement to its first. They have no head, and neither may the application's own."""
    is_bare = ROLE.is_null() & (HEAD == "")
    if not lines.select(((ROLE == Role.QUERY) & is_bare.shift(-1)).any()).item():
        return lines
    line = pl.col("line")
    follows_head = pl.when(~is_bare).then(HEAD != "").forward_fill()
    continues = is_bare & (line.str.contains(_CONTINUES) | follows_head & line.str.contains(r"^\s"))
    owned = lines.with_columns(owner=pl.when(~continues.fill_null(False)).then("number").forward_fill())
    rests = owned.filter(pl.col("owner") != pl.col("number")).group_by(number="owner").agg(rest=line.str.join("\n"))
    whole = pl.concat_str(MESSAGE, pl.when(ROLE == Role.QUERY).then("rest"), separator="\n", ignore_nulls=True)
    return lines.join(rests, on="number", how="left", maintain_order="left").with_columns(message=whole).drop("rest")


def read_templates(details: pl.DataFrame) -> pl.DataFrame:
    """For each request (`at`), a list of what it rendered."""
    rendered = details.filter(ROLE == Role.RENDERED)
    # Few distinct texts stand before the duration. Working on those takes 5% off the time to read a log.
    found = rendered.select(
        at="closed_at",
        name=MESSAGE.str.split_exact(" (", 0).struct[0],
        us=_parse_us(MESSAGE.str.extract(_DURATION, 0).str.strip_chars("(Duration: ms")),
    )
    found = found.hstack(map_distinct(found["name"], _name_templates)).drop_nulls()
    each = found.select("at", templates=pl.struct("template", "renders", "is_layout", "us"))
    return each.set_sorted("at").group_by("at").agg("templates")


def _name_templates(texts: pl.Series) -> pl.DataFrame:
    text = pl.first() + " "
    template = text.str.extract(_TEMPLATE, 0).str.slice(len("Rendered ")).str.strip_suffix(" ")
    return texts.to_frame().select(
        template=template.str.strip_prefix("layout ").str.strip_prefix("collection of "),
        renders=text.str.extract(r"([0-9]+) (?:times|cache hits)\] $").cast(pl.Int64, strict=False).fill_null(1),
        is_layout=template.str.starts_with("layout "),
    )


def read_statements(details: pl.DataFrame) -> pl.DataFrame:
    """For each request (`at`), a list of its queries."""
    # A caller follows its query at once, among the lines of one request. A transaction's has no query before it.
    is_own = (ROLE.shift(-1) == Role.CALLER) & (pl.col("closed_at").shift(-1) == pl.col("closed_at"))
    caller = pl.when(is_own).then(MESSAGE.shift(-1))
    queries = details.with_columns(caller=caller).filter(ROLE == Role.QUERY)
    parts = MESSAGE.str.splitn("ms)  ", 2)
    label = parts.struct[0]
    found = queries.select(
        at="closed_at",
        shape=parts.struct[1],
        caller=pl.col("caller").str.extract(r"[^ ]+:[0-9]+(?::in .*)?$", 0).str.replace("`", "'", literal=True),
        cached=label.str.starts_with("CACHE"),
        us=_parse_us(label.str.extract(r"[0-9.]+$", 0)),
    )
    each = found.with_columns(shape=make_fingerprints(found["shape"].str.replace(_BINDS, ""))).select(
        "at", statements=pl.struct(pl.exclude("at"))
    )
    return each.set_sorted("at").group_by("at").agg("statements")


def read_waits(requests: pl.DataFrame, details: pl.DataFrame) -> pl.DataFrame:
    """For each request (`at`), the time that other services took, and the one that took most.

    Gems add their own parts to `Completed`, as in `(Views: 2.1ms | Searchkick: 35.0ms)`.
    """
    part = pl.col("part")
    known = "|".join((*_DATABASES, "Views", "GC"))
    of_gems = MESSAGE.str.replace_all(rf"(?:{known}): ", "").str.extract_all(r"[A-Za-z][\w ]*: [0-9.]+ms")
    usual = rf"^Completed [^(]*(?:\((?:(?:(?:{known}): [0-9.]+ms(?: \([^)]*\))?|Allocations: [0-9]+)(?: \| )?)*\))?$"
    parts = requests.filter(~MESSAGE.str.contains(usual)).select("at", part=of_gems).explode("part")
    calls = details.filter(ROLE == Role.WAITED).select(
        at="closed_at",
        wait_on=MESSAGE.str.extract(r"^\w+ Storage", 0).fill_null("mail"),
        ms=MESSAGE.str.extract(r"\(([0-9.]+)ms\)"),
    )
    each = pl.concat(
        [calls, parts.select("at", wait_on=part.str.extract("^[^:]*", 0), ms=part.str.extract(": (.*)ms"))]
    )
    timed = each.with_columns(wait_s=_parse_us(pl.col("ms")) / 1e6).filter(pl.col("wait_s") > 0)
    return timed.group_by("at").agg(pl.col("wait_on").sort_by("wait_s").last(), pl.col("wait_s").sum().round(6))
