"""Synthetic captures with a random marker in every place where a user's value can stand.

In a record, `<word:name>` is a marker of that shape, and `{iso}` and the like are the record's time, id and duration.
"""

import base64
import random
import re
import string
import time
import uuid
from typing import NamedTuple

from tests.helpers import DATA

START = 1767225600
SHAPES = {
    "word": lambda dice: "".join(dice.choice("bdfgklmnprstv") + dice.choice("aeiou") for _ in range(6)),
    "number": lambda dice: str(dice.randrange(10**10, 10**11)),
    "ip": lambda dice: ".".join(str(dice.randrange(101, 224)) for _ in range(4)),
    "token": lambda dice: base64.urlsafe_b64encode(dice.randbytes(24)).decode(),
    "name": lambda dice: dice.choice("BDFGK") + "".join(dice.choices(string.ascii_lowercase, k=9)),
}

PATH = "/reset/eyJhbGciOiJIUzI1NiJ9.<token:jwt>/<word:mailbox>@example.com/<number:id>?key=<word:query>"
BOT_PATH = "/bot<number:bot>:<token:bot>/sendMessage"
SQL = (
    "SELECT * FROM users WHERE a = '<word:string>' AND b = <number:literal> AND c IN ('it''s <word:quote>') "
    "AND d LIKE '%<word:like>%' /* <word:comment> */"
)
POSTGRESQL_SQL = f"{SQL} AND e = $tag$<word:dollars>$tag$ AND f = E'\\'<word:escape>' -- <word:remark>"
MYSQL_SQL = f'{SQL} AND MATCH(e) AGAINST("<word:double_quotes>") AND f = "<word:compared>" # <word:hash_comment>'
COMMANDS = (
    "API_KEY=<word:variable> ruby bin/import --password <word:argument> --token=<word:flag> <word:positional>",
    "psql postgres://app:<word:url_password>@db/shop",
    "mysql -p<word:attached> shop",
    "postgres: app shop <ip:peer>(5432) idle",
)


def lines(*each):
    return "".join(f"{line}\n" for line in each)


def tagged(tags, *each):
    return lines(*(f"{tags} {line}" for line in each))


def in_csv(text):
    return '"' + text.replace('"', '""') + '"'


def in_json(text):
    return text.replace("\\", "\\\\").replace('"', '\\"')


def access_line(path):
    return (
        f'<ip:client> - <word:user> [{{clf}}] "GET {path} HTTP/1.1" 200 512 "https://example.com/<word:referrer>" '
        '"Bot/<word:agent>" "<ip:forwarded>" request_id={id} account=<word:field> rt={s} urt="{s}"'
    )


class Template(NamedTuple):
    record: str
    count: int = 30
    head: str = ""


PG = "{ymd} {hms}.000 UTC [{pid}] app@shop"
TEMPLATES = {
    "web1/access.log": Template(
        lines(access_line(PATH), access_line(BOT_PATH), access_line("/users/<name:slug>")),
        240,
        head=lines(access_line("/"), '  Parameters: {"card"=>"<word:skipped_line>"}'),
    ),
    "web1/production.log": Template(
        tagged(
            "[{id}] [account=<number:tag>] [tenant:<word:tag>] [<ip:bare_tag>] [<word:bare_tag>]",
            f'Started GET "{PATH}" for <ip:client> at {{ymd}} {{hms}} +0000',
            "Processing by ResetsController#show as HTML",
            '  Parameters: {"name"=>"<word:parameter>"}',
            f'  User Load ({{half_ms}}ms)  {POSTGRESQL_SQL}  [["name", "<word:bind>"]]',
            f"  User Load (0.1ms)  {MYSQL_SQL}",
            "  User Load (0.1ms)  SELECT * FROM users WHERE a = q'[it's <word:oracle>]'",
            "  CACHE User Load (0.0ms)  SELECT * FROM users WHERE a = '<word:cached>'",
            '  Kredis Proxy (0.3ms)  SET users:<word:redis_key>:token ["<word:redis_value>"]',
            "Read fragment views/users/<word:cache_key> (0.1ms)",
            "  Disk Storage (0.2ms) Uploaded file to key: <word:blob>",
            "Delivered mail <word:message_id>@example.com (1.0ms)",
            "Charging <word:own_line> now",
            "Redirected to https://example.com/next?token=<word:redirect>",
            "Completed 302 Found in {ms}ms (ActiveRecord: {half_ms}ms | Allocations: 900)",
        ),
        240,
    ),
    "web2/production.log": Template(
        tagged(
            "[{id}]",
            f'Started POST "{BOT_PATH}" for <ip:client> at {{ymd}} {{hms}} +0000',
            "Processing by BotsController#create as JSON",
            "Completed 500 Internal Server Error in {ms}ms (ActiveRecord: 1.0ms | Allocations: 900)",
            "ArgumentError (no user <word:exception> with 'name' \"<word:quoted>\" or <word:mailbox>@example.com):",
            "WARN: could not charge <name:warning>",
        )
        + tagged(
            "[x{id}]",
            'Started GET "/lost/<token:unrouted>" for <ip:client> at {ymd} {hms} +0000',
            'ActionController::RoutingError (No route matches [GET] "/lost/<token:unrouted>"):',
        )
    ),
    "web3/access.ltsv": Template(
        f"time:{{clf}}\thost:<ip:client>\tmethod:GET\turi:{PATH}\tstatus:200\tsize:5\tua:<word:agent>"
        "\tcookie:<word:cookie>\treqtime:{s}\tapptime:{s}\n"
    ),
    "web4/access.json": Template(
        f'{{"time":"{{iso}}","remote_addr":"<ip:client>","request":"GET {PATH} HTTP/1.1","status":200,'
        '"http_user_agent":"<word:agent>","http_authorization":"<word:header>","request_time":{s}}\n'
    ),
    "web5/lograge.log": Template(
        f"method=GET path={PATH} format=html controller=ResetsController action=show status=500 duration={{ms}}.00 "
        "view=1.00 db=1.00 time={iso} ip=<ip:client> user=<word:field> error='KeyError: <word:error>' "
        "location=https://example.com/<word:location>\n"
    ),
    "web6/lograge.json": Template(
        f'{{"method":"GET","path":"{PATH}","controller":"ResetsController","action":"show","status":500,'
        '"duration":{ms}.0,"time":"{iso}","remote_ip":"<ip:client>","user":"<word:field>",'
        '"params":{"name":"<word:parameter>"},"exception":["KeyError","<word:error>"]}\n'
    ),
    "heroku.log": Template(
        f'{{iso}} heroku[router]: at=error code=H12 desc="Request timeout" method=GET path="{PATH}" host=example.com '
        'request_id={id} fwd="<ip:client>" dyno=web.1 connect=1ms service={ms}ms status=503 bytes=0 protocol=https\n'
    ),
    "jobs1/sidekiq.log": Template(
        lines(
            "{iso} pid=7 tid=a class=MailJob jid={hex} tags=<word:tag> INFO: start",
            "{iso} pid=7 tid=a class=MailJob jid={hex} INFO: mailing <word:own_line>",
            "{iso} pid=7 tid=a class=MailJob jid={hex} tags=<word:tag> elapsed={s} INFO: fail",
            '{iso} pid=7 tid=a WARN: {"context":"Job raised exception","job":{"args":["<word:argument>"]}}',
            "{iso} pid=7 tid=a WARN: KeyError: key not found: <word:error>",
        )
    ),
    "jobs2/jobs.log": Template(
        tagged(
            "[ActiveJob] [MailJob] [{id}]",
            'Performing MailJob (Job ID: {id}) from Async(default) enqueued at {iso} with arguments: "<word:argument>"',
            "Error performing MailJob (Job ID: {id}) from Async(default) in {ms}.0ms: IOError (<word:error>):",
        )
    ),
    "web1/error.log": Template(
        "{slashed} {hms} [error] 9#9: *{pid} upstream timed out (110: Connection timed out) while reading response "
        f'header from upstream, client: <ip:client>, server: _, request: "GET {PATH} HTTP/1.1", upstream: '
        f'"http://127.0.0.1:3000{PATH}", host: "example.com", referrer: "https://example.com/<word:referrer>"\n'
        '{slashed} {hms} [error] 9#9: *{pid} open() "/srv/public/<word:file>" failed (2: No such file or directory), '
        "client: <ip:client>, server: _\n"
        '{slashed} {hms} [error] 9#9: *{pid} user "<word:user>": password mismatch, client: <ip:client>, server: _\n'
    ),
    "web1/puma.log": Template(
        lines(
            "[7] - Worker 0 (PID: {pid}) booted in 0.01s, phase: 0",
            f'{{ymd}} {{hms}} +0000 Rack app ("GET {PATH}" - (<ip:client>)): #<KeyError: no <word:error>>',
            "{ymd} {hms} +0000 HTTP parse error, malformed request: #<Puma::HttpParserError: <word:garbage>>",
        ),
        head=lines("[7] Puma starting in cluster mode...", "[7] * Listening on tcp://127.0.0.1:9293?token=<word:url>"),
    ),
    "db1/postgresql.log": Template(
        lines(
            f"{PG} LOG:  duration: {{ms}}.000 ms  execute a1: {POSTGRESQL_SQL}",
            f"{PG} DETAIL:  parameters: $1 = '<word:parameter>'",
            f"{PG} LOG:  duration: {{ms}}.000 ms  plan:",
            f"\tQuery Text: {SQL}",
            "\tSeq Scan on users  (cost=0.00..9.00 rows=1 width=4)",
            "\t  Filter: (a = '<word:plan>'::text)",
            f"{PG} LOG:  duration: {{ms}}.000 ms  statement: ALTER ROLE app PASSWORD '<word:password>'",
            f"{PG} LOG:  process {{pid}} still waiting for ShareLock on transaction 7 after 1000.000 ms",
            f"{PG} DETAIL:  Process holding the lock: 101. Wait queue: {{pid}}.",
            f"{PG} STATEMENT:  UPDATE users SET a = '<word:waiter>'",
            f'{PG} ERROR:  invalid input syntax for type integer: "<word:error>"',
            f"{PG} DETAIL:  Key (email)=(<word:detail>) already exists.",
            f"{PG} STATEMENT:  INSERT INTO users VALUES ('<word:failed>')",
            f"{PG} ERROR:  no credit for <word:raised>",
            f"{PG} LOG:  connection received: host=<ip:client> port=5000",
        )
    ),
    "db2/postgresql.csv": Template(
        '{ymd} {hms}.000 UTC,"app","shop",{pid},"<ip:client>:5000",1.1,1,"SELECT",{ymd} {hms} UTC,1/1,0,LOG,00000,'
        + in_csv(f"duration: {{ms}}.000 ms  execute a1: {POSTGRESQL_SQL}")
        + ',"parameters: $1 = \'<word:parameter>\'",,,,,,,,"puma","client backend",,0\n'
    ),
    "db3/postgresql.json": Template(
        '{"timestamp":"{ymd} {hms}.000 UTC","user":"app","dbname":"shop","pid":{pid},"remote_host":"<ip:client>",'
        '"session_id":"1.1","line_num":1,"error_severity":"LOG","backend_type":"client backend","message":"'
        + in_json(f"duration: {{ms}}.000 ms  statement: {POSTGRESQL_SQL}")
        + '"}\n'
    ),
    "db1/statements.csv": Template(
        f"10,1,{{pid}},{in_csv(POSTGRESQL_SQL)},5,{{ms}},5\n10,1,1{{pid}},SET app.user = '<word:setting>',5,{{ms}},5\n",
        3,
        head="userid,dbid,queryid,query,calls,total_exec_time,rows\n",
    ),
    "db1/activity.csv": Template(
        "now,pid,usename,client_addr,state,wait_event_type,xact_start,query_start,blocked_by,query\n"
        f"{{ymd}} {{hms}}+00,7,app,<ip:client>,active,Lock,{{ymd}} 00:00:00+00,{{ymd}} 00:00:00+00,{{8}},"
        f"{in_csv(SQL)}\n"
        "{ymd} {hms}+00,8,app,<ip:client>,idle in transaction,Client,{ymd} 00:00:00+00,{ymd} 00:00:00+00,{},"
        "UPDATE users SET a = 'cut short <word:cut>\n"
    ),
    "db4/slow.log": Template(
        lines(
            "# Time: {iso}",
            "# User@Host: app[app] @  [<ip:client>]  Id: {pid}",
            "# Query_time: {s}  Lock_time: 0.000002 Rows_sent: 1  Rows_examined: 90000",
            "SET timestamp={epoch};",
            "INSERT INTO notes VALUES ('first line;",
            "# <word:second_line>', _binary '\\'<word:binary>', 0x<number:hex>);",
            "# User@Host: app[app] @  [<ip:client>]  Id: {pid}",
            "# Query_time: {s}  Lock_time: 0.000002 Rows_sent: 1  Rows_examined: 90000",
            "SET timestamp={epoch};",
            f"{MYSQL_SQL};",
        )
    ),
    "db4/digests.tsv": Template(
        "shop\t{hex}\tSELECT * FROM `users` WHERE `a` = ?\t5\t{ms}000000000\t" + MYSQL_SQL + "\n",
        3,
        head="SCHEMA_NAME\tDIGEST\tDIGEST_TEXT\tCOUNT_STAR\tSUM_TIMER_WAIT\tQUERY_SAMPLE_TEXT\n",
    ),
    "db4/processlist.txt": Template(
        lines(
            "{iso}",
            "Id\tUser\tHost\tdb\tCommand\tTime\tState\tInfo",
            f"7\tapp\t<ip:client>:5000\tshop\tQuery\t9\tWaiting for table metadata lock\t{MYSQL_SQL}",
        )
    ),
    "web1/ps.txt": Template(
        lines(
            "{iso}", "  PID %CPU   RSS COMMAND", *(f"  10{n} 90.0 {{ms}}000 {each}" for n, each in enumerate(COMMANDS))
        )
    ),
    "web2/top.txt": Template(
        lines(
            "top - {hms} up 41 min,  0 user,  load average: 5.38, 7.66, 10.38",
            "%Cpu(s): 99.0 us,  1.0 sy,  0.0 ni,  0.0 id,  0.0 wa,  0.0 hi,  0.0 si,  0.0 st",
            "",
            "  PID USER      PR  NI    VIRT    RES    SHR S  %CPU  %MEM     TIME+ COMMAND",
            *(
                f"  10{n} root      20   0 1941840 911292  17044 R  90.0   3.7   0:03.23 {each}"
                for n, each in enumerate(COMMANDS)
            ),
            "",
        )
    ),
    "web3/pidstat.txt": Template(
        lines(
            "# Time        UID       PID    %usr %system  %guest   %wait    %CPU   CPU  Command",
            *(f"{{epoch}} 0 10{n} 90.00 0.00 0.00 0.00 90.00 0  {each}" for n, each in enumerate(COMMANDS)),
            "",
        ),
        head="Linux 6.1.0 (web3) \t2026-01-01 \t_x86_64_\t(2 CPU)\n\n",
    ),
    "strace.txt": Template(
        lines(
            'read(7, "GET /?key=<word:read>", 4096) = 22',
            'write(8, "<word:written>", 12) = 12',
            'execve("/bin/sh", ["sh", "-c", "<word:argument>"], ["KEY=<word:variable>"]) = 0',
        )
    ),
    "ltrace.txt": Template(lines('strlen("<word:argument>")       = 12', 'getenv("KEY")     = "<word:result>"')),
    "results.jtl": Template(
        f"{{epoch}}000,{{ms}},https://app:<word:password>@example.com{PATH},500,<word:message>,Users 1-1,text,false,"
        f"<word:failure>,9,9,1,1,https://example.com{PATH},1,0,1\n",
        head="timeStamp,elapsed,label,responseCode,responseMessage,threadName,dataType,success,failureMessage,bytes,"
        "sentBytes,grpThreads,allThreads,URL,Latency,IdleTime,Connect\n",
    ),
}

URL = f"http://app:<word:password>@example.com{PATH}"
for name, real, marked in (
    ("wrk-latency.txt", "http://127.0.0.1:18300/items", URL),
    ("ab-c4.txt", "/items", PATH),
    (
        "hyperfine-two-commands.txt",
        "curl -s --noproxy 127.0.0.1 -o /dev/null http://127.0.0.1:18300/items",
        f"KEY=<word:variable> curl -H 'Authorization: Bearer <token:header>' -u app:<word:user> {URL}",
    ),
):
    TEMPLATES[name] = Template((DATA / "timings" / name).read_text().replace(real, marked), 1)


def plant(folder, seed, *, is_slow):
    """Write every capture, and return each marker's place. If slow, one user makes the last third slow."""
    places = {}
    for name, (record, count, head) in TEMPLATES.items():
        texts = []
        for number, template in enumerate([head, *[record] * count]):
            is_culprit = is_slow and 3 * number > 2 * count
            user = 0 if is_culprit else number % 4

            def marker(found, user=user, name=name):
                place = f"{name}: {found[1]} as {found[2]}"
                value = SHAPES[found[1]](random.Random(f"{seed} {place} {user}"))
                places[value] = place
                return value

            values = _values(name, number, number * 480 // count + 3600 * is_slow, (1000 if is_culprit else 100))
            text = re.sub(r"<(word|number|ip|token|name):(\w+)>", marker, template)
            texts.append(re.sub(r"\{(\w+)\}", lambda found, values=values: str(values.get(found[1], found[0])), text))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(texts))
    return places


def _values(name, number, second, ms):
    """The logs of one host share their request ids."""
    ms += number % 7
    shapes = {"iso": "%Y-%m-%dT%H:%M:%SZ", "ymd": "%Y-%m-%d", "slashed": "%Y/%m/%d", "hms": "%H:%M:%S"}
    times = {key: time.strftime(shape, time.gmtime(START + second)) for key, shape in shapes.items()}
    request = uuid.uuid5(uuid.NAMESPACE_URL, f"{name.partition('/')[0]} {number} {second}")
    return times | {
        "clf": time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(START + second)),
        "epoch": START + second,
        "id": request,
        "hex": request.hex[:24],
        "pid": 100 + number,
        "ms": ms,
        "half_ms": f"{ms / 2:.1f}",
        "s": f"{ms / 1000:.3f}",
    }
