"""Reduces a statement to its fingerprint, which holds no value and is the same in every log that shows the statement.

SELECT "users".* FROM "users" WHERE "users"."id" IN (1, 2) /*action='show',controller='users'*/      Rails
select count(*) from `posts` where body = "it's" and id = 7 # a note                                 the slow log
SELECT COUNT ( * ) FROM `posts` WHERE `body` = ? AND `id` IN (...)                                   a digest

Polars takes out the literals and comments. Few statements differ after that, and each is then rebuilt from the tokens
that are known to be structure. It ends at the first token that is not.

No library's tokenizer is used. On Redmine's statements, pglast 8.9 reads 3.9 MB/s, sqlglot 30 1.0 and sqlparse 0.6 0.5.
The first two also refuse a statement that is cut within a string, as the databases' own views cut them.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from urllib.parse import unquote

import polars as pl

from rubyperf_analysis.common.regex import Regex

UNKNOWN = "(unknown statement)"
_LONGEST_FINGERPRINT = 4000

# Literals and comments go in one pass, since a comment may hold a quote and a string may hold `--`. Group 1 is what
# may be a name, and group 2 opens a comment. A literal whose end is in doubt takes all that follows it.
# That holds for a comment within a comment, since only some databases nest them.
_COMMENT = r"/\*(?:[^*/]|\*+[^*/]|/+[^*/])*/+\*[^/].*|/\*.*?(?:\*/|$)|--[^\n]*"
_BINARY = r"'(?:[^'\\\x{fffd}]|\\[^\x{fffd}]|'')*\\?\x{fffd}.*"
# A word that touches a closing quote shows that the quote closed nothing, as in 'O'Brien'.
_TOUCHING = r"(?:\w.*)?"
_ESCAPED = rf"'(?:[^'\\]|\\.|'')*(?:'{_TOUCHING}|\\?$)"
_IN_DOUBLE_QUOTES = rf'"(?:[^"\\]|\\.|"")*(?:"{_TOUCHING}|\\?$)'
_MYSQL_TEXT = rf"(?s)(`[^`]*`)|({_COMMENT}|#[^\n]*)|(?:(?-u:\b)[XxBbNn])?(?:{_BINARY}|{_ESCAPED})|{_IN_DOUBLE_QUOTES}"
_OTHER_TEXT = (
    rf'(?s)"[^"]*"\w.*|("[A-Za-z_][\w $]*"|`[^`]*`|#[>-])|({_COMMENT}|#[^\n]*)'
    r"|(?-u:\b)[Nn]?[Qq]'(?:\[.*?\]'|\{.*?\}'|\(.*?\)'|<.*?>'|.*)"  # Oracle
    rf"|(?-u:\b)[Ee]{_ESCAPED}|{_BINARY}"
    # Only some databases escape a quote with a backslash.
    rf"|(?:(?-u:\b)(?:[XxBbNn]|[Uu]&))?'(?:[^'\\]|\\[^']|'')*(?:'{_TOUCHING}|\\'.*|\\?$)"
    r'|"(?:[^"\\]|\\[^"]|"")*(?:"|\\".*|\\?$)'
    r"|\$\$.*?(?:\$\$|$)|\$[A-Za-z_]\w*\$.*"
)
_VALUE = r"(?:\$?(?-u:\b)0(?-u:\b)| \? |\?)"
_IS_MYSQL = r"""^[^'"]*`"""

_TOKEN = Regex(
    r"""\s*(?:(?P<value>[$:@]?\d[\w.]*(?:(?<=[eE])[+-]\d+)?|\.\d+|\?|\.\.\.|(?<!:):\w+)
    |(?P<name>"[A-Za-z_][\w $]{0,62}"|`[\w $-]{1,64}`|@{0,2}[^\W\d][\w$]{0,63}(?![\w$]))
    |(?P<sign>::|[(),.;\[\]*]|[-+/%^]?[<>=!~|&@\#]+-?(?<![=<>]-)|->>?|[-+/%^])
    |\S)""",
    re.VERBOSE,
)


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DATA_VERBS = _split_words("SELECT INSERT UPDATE DELETE WITH REPLACE MERGE CALL VALUES TABLE EXPLAIN DECLARE")
_SCHEMA_VERBS = _split_words("CREATE ALTER DROP TRUNCATE REFRESH LOCK VACUUM ANALYZE REINDEX CLUSTER OPTIMIZE COPY")
_OTHER_VERBS = _split_words(
    """BEGIN START COMMIT END ROLLBACK SAVEPOINT RELEASE SET RESET SHOW USE PRAGMA EXEC EXECUTE PREPARE DEALLOCATE
    DISCARD FETCH MOVE CLOSE LISTEN UNLISTEN NOTIFY DO GRANT REVOKE COMMENT CHECKPOINT UNLOCK FLUSH KILL LOAD
    RENAME DESCRIBE ABORT"""
)
"""A bare word after these may be a value, as a tenant is in `SET search_path TO acme`."""
_VERBS = _DATA_VERBS | _SCHEMA_VERBS | _OTHER_VERBS
_KEYWORDS = (_VERBS - {"COMMENT", "START", "CLUSTER", "RELEASE", "LOAD", "CLOSE", "MOVE", "RESET"}) | _split_words(
    """ADD ALL AND ANY ARRAY AS ASC BETWEEN BY CASE COLUMN CONCURRENTLY CONFLICT CROSS CURRENT_DATE CURRENT_TIMESTAMP
    DEFAULT DESC DISTINCT DUPLICATE ELSE ESCAPE EXCEPT EXISTS FALSE FILTER FOR FORCE FROM FULL GROUP HAVING IF
    IGNORE ILIKE IN INDEX INNER INTERSECT INTERVAL INTO IS JOIN LATERAL LEFT LIKE LIMIT LOCKED MATERIALIZED NOT
    NOTHING NOWAIT NULL NULLS OFFSET ON ONLY OR ORDER OUTER OVER PARTITION RECURSIVE REGEXP RETURNING RIGHT SKIP
    STRAIGHT_JOIN THEN TO TRUE UNION UNIQUE USING WHEN WHERE"""
)
_UTILITY_WORDS = _split_words(
    """TRANSACTION WORK ISOLATION LEVEL READ WRITE COMMITTED REPEATABLE SERIALIZABLE SESSION LOCAL GLOBAL NAMES TIME
    ZONE TABLES FIELDS COLUMNS KEYS STATUS VARIABLES PROCESSLIST CONSTRAINTS ROLE DATA IMMEDIATE"""
)
_ACCOUNT_WORDS = frozenset({"USER", "ROLE", "SCHEMA", "DATABASE", "SERVER", "SUBSCRIPTION"})
_CLAUSES = _split_words("SELECT FROM JOIN WHERE ON SET INTO VALUES BY HAVING LIMIT RETURNING CONFLICT UPDATE")
_BEFORE_NAMES = _split_words("FROM JOIN INTO UPDATE TABLE AS ONLY INDEX COLUMN TRUNCATE EXISTS WITH")
_BEFORE_CONDITIONS = frozenset({"WHERE", "AND", "OR", "ON", "NOT", "("})
_TIDYING = tuple(
    (Regex(pattern), replacement)
    for pattern, replacement in (
        (r"(?<!IS )(?<!NOT )\b(?:NULL|TRUE|FALSE)\b|\b(?:timestamp|date|time|_binary|_utf8\w*) \?", "?"),
        (r"(?<=[=,] )\(unknown\)", "?"),  # a hexadecimal string in MariaDB's digests
        ("DUPLICATE key", "DUPLICATE KEY"),
        (r"([=<>(,]|\b(?:AND|BETWEEN|THEN|ELSE|SELECT))( ?)- \?", r"\1\2?"),
        (r"\?(?:,? \?)+", "?"),
        (r"\(\?\)(?:, \(\?\))+", "(?)"),
        # Eager loading lists every column of every table, which would hide the rest.
        (r"(\S+ AS t\d+_r\d+)(?:, \S+ AS t\d+_r\d+)+", r"\1, ..."),
    )
)
_TABLE = Regex(r'\b(?:FROM|INTO|UPDATE|TABLE|TRUNCATE|LOCK|ON) (?:[A-Z]+ )*+(?:[\w"]+\.)?"?([a-z_A-Z][\w$]*)(?![\w(])')
# marginalia writes `controller:users`, and sqlcommenter `controller='users'` with percent escapes.
_ACTION_TAG = r"[*, ](?:namespaced_controller|controller_with_namespace|controller|action|job)(?::|=')[\w:/%]+"
_CALLER_TAG = r"[*, ](?:source_location|line|file)(?::|=')[\w./%-]+(?::|%3A)[0-9]+"


def make_fingerprints(statements: pl.Series, *, is_mysql: bool = False) -> pl.Series:
    """Without `is_mysql`, backquotes tell MySQL's statements, in which double quotes hold a string."""
    # Most statements differ only in numbers, and this pattern is several times as fast as those with groups.
    plain = statements.str.replace_all(r"(?-u:\b)[0-9]+(?-u:\b)", "0")
    distinct = plain.drop_nulls().unique()
    sql = pl.col("sql").str.replace_all(r"[\x01-\x03]", "")
    in_mysql = pl.lit(is_mysql) | sql.str.contains(_IS_MYSQL)
    marked = pl.coalesce(
        pl.when(which).then(sql).str.replace_all(text, "\x01${1}\x02${2}\x03")
        for which, text in ((in_mysql, _MYSQL_TEXT), (~in_mysql, _OTHER_TEXT))
    )
    bare = (
        marked.str.replace_all(r"\x01\x02[^\x03]+\x03", " ")
        .str.replace_all("\x01\x02\x03", " ? ", literal=True)
        .str.replace_many(["\x01", "\x02\x03"], ["", ""])
        .str.replace_all(f"{_VALUE}(?:, ?{_VALUE})+", " ? ")
    )
    stripped = distinct.to_frame("sql").select(bare).to_series()
    return plain.replace_strict(distinct, _map_distinct(stripped, _rebuild), default=None, return_dtype=pl.String)


def _map_distinct(texts: pl.Series, function: Callable[[str], str | None]) -> pl.Series:
    results = {text: function(text) for text in texts.unique() if text is not None}
    return texts.replace_strict(results, default=None, return_dtype=pl.String)


@lru_cache(maxsize=4096)
def _rebuild(stripped: str) -> str:
    statements: list[list[str]] = [[]]
    for token in _TOKEN.finditer(stripped):
        if not token.lastgroup:
            break
        if token["sign"] == ";":
            statements.append([])
        else:
            statements[-1].append("?" if token["value"] else token[token.lastgroup])
    known = []
    for tokens in filter(None, statements):
        if not (structure := _keep_structure(tokens)):
            break
        known.append(_join_tokens(structure))
    text = "; ".join(dict.fromkeys(known))
    for pattern, replacement in _TIDYING:
        text = pattern.sub(replacement, text)
    return text[:_LONGEST_FINGERPRINT] or UNKNOWN


def _keep_structure(tokens: list[str]) -> list[str]:
    words = [token.upper() for token in tokens]
    verb = next((word for word in words if word != "("), "")
    if verb not in _VERBS:
        return []
    if verb in _OTHER_VERBS or (verb in _SCHEMA_VERBS and _ACCOUNT_WORDS.intersection(words[1:2])):
        fixed = _KEYWORDS | _UTILITY_WORDS | _ACCOUNT_WORDS
        count = next((index for index, word in enumerate(words[1:], 1) if word not in fixed), len(words))
        names_setting = verb in ("SET", "SHOW", "PRAGMA", "RESET") and words[count - 1] in (verb, "SESSION", "LOCAL")
        setting = [token.lower().strip("`") for token in tokens[count : count + names_setting] if token[0] not in '"?']
        return [*words[:count], *setting, *["?"][: len(words) - count - len(setting)]]
    return list(_collapse_rows(list(_name_tokens(tokens, words))))


def _name_tokens(tokens: list[str], words: list[str]) -> Iterator[str]:
    """Write keywords and functions in capitals and names without backquotes, as a digest does not keep either."""
    around = ["", "", *words, "", ""]
    clauses = [""]  # one for each open bracket
    for index, (token, word) in enumerate(zip(tokens, words, strict=True)):
        earlier, before, _, after, later = around[index : index + 5]
        is_qualified = "." in (before, after)
        names_table = before in _BEFORE_NAMES - {"FROM", "JOIN"} or (before, words[0]) == ("ON", "CREATE")
        is_function = after == "(" and not is_qualified and not names_table
        if token == "(":
            clauses.append(clauses[-1] if clauses[-1] in ("INTO", "CONFLICT") else "")
        elif token == ")" and clauses[1:]:
            clauses.pop()
        if token[0] == '"':
            is_name = is_qualified or (before in _BEFORE_NAMES and earlier != "DISTINCT")
            yield token if is_name or _is_column(clauses[-1], before, after, later) else "?"
        elif token[0] == "`" and not is_function:
            yield token if word[1:-1] in _KEYWORDS and not is_qualified else token[1:-1]
        elif (word in _KEYWORDS or word == "DISTINCTROW") and not is_qualified:
            clauses[-1] = word if word in _CLAUSES else clauses[-1]
            yield word.removesuffix("ROW")
        elif is_function:
            yield word.strip("`")
        else:
            yield token.lower() if token == word else token


def _is_column(clause: str, before: str, after: str, later: str) -> bool:
    """SQLite takes a word in double quotes for a string if no column has that name, so only its place can tell."""
    if clause in ("INTO", "CONFLICT", "RETURNING", "BY", "SET") and before in (clause, ",", "("):
        return True
    return before in _BEFORE_CONDITIONS and (after == "IS" or (after in ("=", "<", ">", "<=", ">=") and later == "?"))


def _collapse_rows(tokens: list[str]) -> Iterator[str]:
    """However many rows follow VALUES, and whatever they hold, they are one `(?)`."""
    depth, in_rows = 0, False
    for index, token in enumerate(tokens):
        if in_rows and (depth or token in ("(", ",")):
            depth += (token == "(") - (token == ")")
            continue
        # After an operator, VALUES(name) is MySQL's function.
        in_rows = token == "VALUES" and tokens[index + 1 : index + 2] == ["("] and tokens[index - 1] not in "=+-,"
        yield from (token, "(", "?", ")") if in_rows else (token,)


def _join_tokens(tokens: list[str]) -> str:
    parts = []
    for before, token in zip(["(", *tokens], tokens, strict=False):
        is_call = token == "(" and before.isupper() and before not in _KEYWORDS
        is_close = is_call or before in ("(", ".", "::", "[") or token in (",", ")", ".", "::", "[", "]")
        parts.append(token if is_close else f" {token}")
    return "".join(parts)


def find_table(fingerprint: str) -> str | None:
    """The table that a statement changes, or the first that its outermost query reads."""
    found = [
        (fingerprint.count("(", 0, each.start()) - fingerprint.count(")", 0, each.start()), each.start(), each[1])
        for each in _TABLE.finditer(fingerprint)
        if each[1] not in _KEYWORDS and (not each[0].startswith("ON") or fingerprint.startswith("CREATE"))
    ]
    return min(found)[2] if found else None


def name_full_scan(query: pl.Expr, table: pl.Expr) -> pl.Expr:
    """MySQL says that a statement read a whole table, but not which of several."""
    has_several = query.str.contains(r"JOIN |FROM .*FROM |FROM [\w ]+,") | table.is_null()
    return pl.when(has_several).then(pl.lit("Full scan")).otherwise("Full scan on " + table)


def describe_statements(statements: pl.Series, *, is_mysql: bool = False) -> pl.DataFrame:
    """For each statement its `query` and `table`, and the `action` and `caller` that Rails' query comment names."""
    if not statements.count():  # as for the locks and errors of most logs, where the patterns would cost 8 ms each
        return pl.DataFrame(dict.fromkeys(("query", "table", "action", "caller"), statements))
    query = make_fingerprints(statements, is_mysql=is_mysql)
    # Rails puts its comment at either end. One in the middle could be within a user's string.
    at_start = statements.str.extract(r"^\s*/\*[^*]*\*/", 0)
    at_end = statements.str.extract(r"/\*[^*]*\*/[\s;]*$", 0)
    comment = at_end.fill_null(at_start)
    return pl.DataFrame(
        {
            "query": query,
            "table": _map_distinct(query, find_table),
            "action": _map_distinct(comment.str.extract_all(_ACTION_TAG).list.join(","), _parse_action),
            "caller": _map_distinct(comment.str.extract(_CALLER_TAG, 0), _parse_caller),
        }
    )


def _parse_action(text: str) -> str | None:
    tags = {key: unquote(value) for key, value in re.findall(r"(\w+)(?::|=')([^,]+)", text)}
    controller = tags.get("namespaced_controller") or tags.get("controller_with_namespace") or tags.get("controller")
    if not (controller and "action" in tags):
        return tags.get("job")
    name = re.sub(r"(?:^|_|(?<=:))([a-z])", lambda found: found[1].upper(), controller.replace("/", "::"))
    return f"{name.removesuffix('Controller')}Controller#{tags['action']}"


def _parse_caller(tag: str) -> str:
    return unquote(re.sub(r"^.\w+(?::|=')/?", "", tag))
