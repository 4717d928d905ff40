"""Tells the SQL in a Rails log from other libraries' lines of the same form.

User Load (0.4ms)  SELECT "users".* FROM "users" WHERE "users"."id" = $1  [["id", 1]]
Kredis Proxy (0.3ms)  SET users:7:token ["secret"]                                         no SQL
"""

import polars as pl

from rubyperf_analysis.formats.databases.sql import fingerprints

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
CONTINUES = rf"^\s*(?:$|[()]|(?:{_PLAIN_VERBS}|{_WRITING_VERBS}|{_CLAUSES}) )"

_BINDS = r"(?s)  \[(?:\[|nil|\").*"


def shapes(statements: pl.Series) -> pl.Series:
    """The fingerprints of statements as Rails logs them, with their binds after them."""
    return fingerprints(statements.str.replace(_BINDS, ""))
