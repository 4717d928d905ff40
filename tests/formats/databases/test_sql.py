"""The fingerprint of a statement. The statements are synthetic."""

import random

import polars as pl
import pytest

from rubyperf_analysis.formats.databases import sql
from rubyperf_analysis.formats.rails import details as rails


def fingerprint(statement, **options):
    return sql.make_fingerprints(pl.Series([statement]), **options).item()


@pytest.mark.parametrize(
    ("expected", "statements"),
    [
        (
            'SELECT ? AS one FROM "users" WHERE "users"."id" IN (?) AND "users"."gone" = ? AND a IS NOT NULL LIMIT ?',
            [
                'SELECT 1 AS one FROM "users" WHERE "users"."id" IN (1, -2) '
                'AND "users"."gone" = FALSE AND a IS NOT NULL LIMIT 1',
                'select $3 as one\nfrom "users" where "users"."id" in ($1) '
                'and "users"."gone"=$2 and a is not null limit $4;',
            ],
        ),
        (
            "SELECT COUNT(*) AS count FROM posts WHERE posts.status = ? AND made > ? ORDER BY `order`",
            [
                'select count(*) as `count` from `posts` where posts.status = "new" '
                "and made > TIMESTAMP'2026-01-01' order by `order`",
                "SELECT COUNT ( * ) AS `count` FROM `posts` WHERE `posts` . STATUS = ? "
                "AND `made` > ? ORDER BY `order` ",
            ],
        ),
        (
            'INSERT INTO "users" ("name", "age") VALUES (?) RETURNING "id"',
            [
                'INSERT INTO "users" ("name", "age") VALUES ($1, $2) RETURNING "id"',
                'INSERT INTO "users" ("name","age") VALUES (lower(\'a\'), NULL), ("b", DEFAULT) RETURNING "id" /* x */',
            ],
        ),
        (
            "SELECT data ->> ?, data #> ? FROM t WHERE a <= ? AND b::text != ?",
            ["SELECT data->>'a', data#>'{b}' FROM t WHERE a<=-1.5e-3 AND b::text!=''"],
        ),
        (
            'UPDATE "t" SET "a" = ?, "b" = "t"."b" + ? WHERE "c" = ?',
            ['UPDATE "t" SET "a" = NULL, "b" = "t"."b" + 1 WHERE "c" = 2'],
        ),
        (
            "BEGIN; DELETE FROM t WHERE id = ?; COMMIT",
            ["begin; delete from t where id = 1; delete from t where id = 2; commit;"],
        ),
        ("SET search_path ?", ["SET search_path TO acme, public", "set search_path to 'acme'"]),
        (sql.UNKNOWN, ["", "alice@example.com", "/* only a comment */"]),
    ],
)
def test_one_statement_has_one_fingerprint_however_it_was_logged(expected, statements):
    assert {fingerprint(each) for each in statements} == {expected}


LITERALS = [
    *(
        "'{}'",
        "'it''s {}'",
        r"'it\'s {}'",
        r"'a\', '{}'",
        r"E'\\\'{}'",
        "'-- /* \" ` $$ {}'",
        "'a\n{}'",
        "N'{}'",
        "'{}",
    ),
    *('"{}"', '"a {}"', '"it\'s {}"', r'"a\"{}"', '"a""{}"', '"{}', "$${}$$", "$$'{}$$", "$a$ $$ {} $b$ {} $a$"),
    *("q'[it's {}]'", "Q'!it's {}!'", "nq'<'{}>'", ":{}", "0x{}", "'\ufffd' {} '"),
    *("1 /* it's {} */", "1 /* /* */ {} */", "1 -- it's {}\n", "1 # {}\n", "1 /* {}"),
]
PLACES = [
    *("SELECT {}", "SELECT a, {} AS b FROM t", 'SELECT * FROM "t" WHERE "t"."a" = {}', "SELECT * FROM t WHERE {} = a"),
    *("SELECT * FROM `t` WHERE MATCH(a) AGAINST({})", "SELECT * FROM t WHERE a IN (1, {}) OR b BETWEEN {} AND {}"),
    *("SELECT * FROM t WHERE a IS DISTINCT FROM {} ORDER BY FIELD(a, {})", "SELECT CASE WHEN a THEN {} ELSE {} END"),
    *("INSERT INTO t (a) VALUES ({}), ({})", "INSERT INTO t (a) SELECT {}", "UPDATE t SET a = {}, b = CONCAT(b, {})"),
    *("SET application_name = {}", "CALL f({})", "CREATE USER a IDENTIFIED BY {}", "NOTIFY a, {}", "SELECT a || {}"),
]


def test_no_value_is_kept_wherever_it_stands_and_however_it_is_quoted():
    statements = [place.replace("{}", literal.replace("{}", "marker")) for place in PLACES for literal in LITERALS]
    pick = random.Random(0)
    cut = [each[: pick.randrange(len(each))] for each in statements]
    bare = ["SET ROLE marker", "USE marker", "CREATE SCHEMA marker", "PREPARE TRANSACTION marker", "LISTEN marker"]
    for texts in (statements, cut, bare):
        kept = sql.make_fingerprints(pl.Series(texts))
        assert [text for text, each in zip(texts, kept, strict=True) if "mark" in each.lower()] == []


def test_in_mysql_an_escaped_quote_loses_nothing():
    statement = r"""update t set a = 'it\'s', b = "x" where id = 1"""
    assert fingerprint(statement, is_mysql=True) == "UPDATE t SET a = ?, b = ? WHERE id = ?"


@pytest.mark.parametrize(
    ("statement", "table"),
    [
        ('SELECT (SELECT 1 FROM a), EXTRACT(year FROM made) FROM "public"."b" JOIN c ON c.id = b.id', "b"),
        ("SELECT COUNT(*) FROM (SELECT 1 FROM `issues`) s", "issues"),
        ("UPDATE ONLY t SET a = 1 FROM u", "t"),
        ("INSERT INTO t(a) SELECT a FROM u", "t"),
        ("CREATE INDEX CONCURRENTLY i ON t(a)", "t"),
        ("LOCK TABLE t", "t"),
        ("SELECT * FROM generate_series(1, 2)", None),
    ],
)
def test_the_table_of_a_statement(statement, table):
    assert sql.find_table(fingerprint(statement)) == table


@pytest.mark.parametrize(
    ("statement", "action", "caller"),
    [
        (
            "SELECT 1 /*action='show',controller='line_items',source_location='app%2Fa.rb%3A3'*/;",
            "LineItemsController#show",
            "app/a.rb:3",
        ),
        (
            "/*controller:admin/users,action:index,line:/app/a.rb:7:in `b'*/ SELECT 1",
            "Admin::UsersController#index",
            "app/a.rb:7",
        ),
        ("SELECT 1 /*application:Shop,job:Mail::DigestJob*/", "Mail::DigestJob", None),
        ("SELECT '/*controller:a,action:b*/'", None, None),
    ],
)
def test_query_comments_give_the_action_and_the_caller(statement, action, caller):
    assert sql.describe_statements(pl.Series([statement])).select("action", "caller").row(0) == (action, caller)


@pytest.mark.parametrize(
    ("text", "is_sql"),
    [
        ('SET users:7:token ["a"]', False),
        ("SET name [1]", False),
        ("DELETE /users/alice", False),
        ('UPDATE {"id":1}', False),
        ("SET LOCAL lock_timeout = 1", True),
        ("SET search_path TO a", True),
        ('UPDATE "users" SET a = 1', True),
        ("update users\nset a = 1", True),
        ("DELETE `a` FROM `a` JOIN b", True),
    ],
)
def test_other_libraries_lines_in_a_rails_log_are_no_sql(text, is_sql):
    assert pl.Series([f"Thing (0.3ms)  {text}"]).str.contains(rails.QUERY).item() is is_sql
