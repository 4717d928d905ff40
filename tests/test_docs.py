"""The manual's links lead somewhere, every snippet in it is run or checked, and the output that it shows is real.

A test takes its snippets with `claim` or `for_each`, and one test fails if a snippet is left over.
With UPDATE_DOCS=1, an output that has changed is rewritten in its page. A line of `...` stands for what is left out.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import textwrap
import time
import tomllib
from difflib import SequenceMatcher
from http.client import HTTPConnection
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.cli import cli
from tests.helpers import ROOT, run, run_json, summarize, summarize_all

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
WIDTH = 110

# The snippets


class Snippet(NamedTuple):
    page: Path
    language: str
    code: str


BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$|(?<=\n\n)((?:^    [^\n]*\n)+)")


def split_block(language, code):
    """Each line of shell, and each step of a workflow, is a snippet. A script, which starts with its name, is one."""
    if language == "yaml":
        return [("sh", line.removeprefix("- run: ")) for line in code.splitlines()]
    if language == "sh" and not code.startswith("#"):
        return [("sh", re.sub(r" +# .*", "", line.strip())) for line in code.splitlines() if line]
    return [(language, code)]


def find_inline_commands(prose):
    """Those in a table's column `Command`, and any of rubyperf or Python that has a path and no PLACEHOLDER."""
    found = re.findall(r"`((?:rubyperf \w+|python) [a-z][^`A-Z]*)`", prose)
    for table in re.findall(r"(?m)(?:^\|.*\n)+", prose):
        header, *rows = (line.split(" | ") for line in re.findall(r"(?m)^\| (.*) \|$", table))
        if "Command" in header:
            found += [command for row in rows for command in re.findall(r"`(.+?)`", row[header.index("Command")])]
    return found


def find_snippets(page):
    text = page.read_text()
    found = [("sh", command) for command in find_inline_commands(BLOCK.sub("", text))]
    for language, fenced, indented in BLOCK.findall(text):
        found += split_block("sh", indented) if indented else split_block(language, fenced)
    return [Snippet(page, *each) for each in dict.fromkeys(found)]


SNIPPETS = [snippet for page in PAGES for snippet in find_snippets(page)]
UNCLAIMED = list(SNIPPETS)


def claim(language, start=""):
    """The snippets that start with this pattern, less those that a test further up has taken."""
    found = [each for each in UNCLAIMED if each.language == language and re.match(start, each.code)]
    assert found, f"No {language} snippet of the manual starts with {start!r}."
    for each in found:
        UNCLAIMED.remove(each)
    return found


def claim_code(language, start=""):
    return "\n".join(each.code for each in claim(language, start))


def for_each(language, start=""):
    return pytest.mark.parametrize("snippet", claim(language, start), ids=lambda each: each.code.partition("\n")[0])


def test_every_snippet_is_run_or_checked():
    assert UNCLAIMED == []


def test_a_snippet_is_found_wherever_it_stands(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Run `rubyperf export a.log`, as `rubyperf export PATH` says.\n\n| For | Command |\n|---|---|\n| `x` | `ls` |\n"
        "\n    pwd  # a comment\n\n```\nanything\n```\n\n```sh\ncd\n\n    id\n```\n"
    )
    found = [each.code for each in find_snippets(page)]
    assert found == ["rubyperf export a.log", "ls", "pwd", "anything\n", "cd", "id"]


# Links and contents


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def name_page(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("data/**/README.md"))], ids=name_page
)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_files_that_the_developers_page_names_exist():
    names = re.findall(r"`([\w/]+(?:\.py|\.toml|\.txt|/))`", (DOCS / "development.md").read_text())
    missing = {
        name for name in names if not (ROOT / name).exists() and not (ROOT / "rubyperf_analysis" / name).exists()
    }
    assert missing == {"rubyperf.toml"}  # the user's own


def test_the_readme_links_every_page():
    assert set(DOCS.rglob("*.md")) <= {target for target, _ in links(ROOT / "README.md")}


def test_the_readme_shows_what_make_demo_runs():
    command = next(each.code for each in SNIPPETS if each.language == "console").splitlines()[0].removeprefix("$ ")
    assert f"$(BIN)/{command}\n" in (ROOT / "Makefile").read_text()


def test_every_cause_has_an_entry_with_its_false_alarms():
    entries = {
        name: text
        for page in (DOCS / "findings").glob("*.md")
        for name, text in re.findall(r"(?ms)^## ([\w-]+)\n(.*?)(?=^## |\Z)", page.read_text())
    }
    assert set(entries) == set(CAUSES)
    assert [name for name, text in entries.items() if "**False alarms" not in text] == []
    assert [name for name in entries if f"`{name}`" not in (DOCS / "findings.md").read_text()] == []


# Output that the manual shows


def squeeze(text):
    return "".join(text.split())


def wrap(line):
    """As a terminal would. The rows of a table stay whole."""
    label = re.match(r"  [A-Z]\w+ +", line)
    if not label and "  " in line:
        return line
    indent = " " * len(label[0]) if label else ""
    return textwrap.fill(line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def refresh_excerpt(excerpt, printed):
    """The run of printed lines that is most like the excerpt."""
    if squeeze(excerpt) in squeeze(printed):
        return excerpt
    lines, matcher = printed.splitlines(), SequenceMatcher(b=excerpt.split(), autojunk=False)

    def likeness(chosen):
        matcher.set_seq1(" ".join(chosen).split())
        return matcher.ratio(), -len(chosen)

    best = max((lines[first:stop] for first, stop in combinations(range(len(lines) + 1), 2)), key=likeness)
    return "".join(f"{wrap(line)}\n" for line in best)


def test_an_outdated_excerpt_is_replaced_by_the_same_lines():
    printed = "Worse: 2 s.\n\nslow-query\n  Cost      It adds 7 ms to the mean request.\n\naction  total\n"
    outdated = "slow-query\n  Cost      It adds 5 ms to\n            each request.\n"
    assert refresh_excerpt(outdated, printed) == "slow-query\n  Cost      It adds 7 ms to the mean request.\n"


@for_each("console")
def test_the_output_shown_is_real(snippet):
    page, _, example = snippet
    os.chdir(ROOT)  # `_work_in_an_empty_folder` goes back
    command, _, shown = example.partition("\n")
    printed = run(*shlex.split(command.removeprefix("$ rubyperf "))).stdout
    excerpts = re.split(r"(?m)^\.\.\.\n", shown)
    if os.environ.get("UPDATE_DOCS"):
        excerpts = [refresh_excerpt(each, printed) for each in excerpts]
        page.write_text(page.read_text().replace(example, f"{command}\n" + "...\n".join(excerpts)))
    assert printed
    assert re.search(".*".join(re.escape(squeeze(each)) for each in excerpts), squeeze(printed)), printed


# Programs other than rubyperf

# Debian keeps servers out of a user's PATH.
PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
# None of a developer's own settings may point a client at another database.
ENVIRONMENT = {"PATH": PATH, "LANG": "C.UTF-8"}
TIMEOUT_S = 120


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed")


def attempt(script, **variables):
    env = ENVIRONMENT | variables
    return subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, timeout=TIMEOUT_S)


def shell(script, **variables):
    result = attempt(script, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def need_success(script):
    if (result := attempt(script)).returncode:
        pytest.skip(f"`{script}` fails here: {result.stderr.strip()[:200]}")


@functools.cache
def list_gems():
    return shell("ruby -e 'puts Gem::Specification.stubs.map(&:name)'").split()


def need_gems(*names):
    need("ruby")
    if missing := set(names) - set(list_gems()):
        pytest.skip(f"these gems are not installed: {', '.join(sorted(missing))}")


@contextlib.contextmanager
def start(command, user=None, stderr=None, **variables):
    with subprocess.Popen(shlex.split(command), env=ENVIRONMENT | variables, user=user, stderr=stderr) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(is_ready, server):
    deadline = time.monotonic() + TIMEOUT_S
    while not is_ready():
        assert server.poll() is None and time.monotonic() < deadline, f"{server.args} did not start"
        time.sleep(0.1)


def is_listening(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as client:
        return client.connect_ex(address) == 0


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def start_nginx(config):
    """Yields the port of the one `server` in this part of an `http` block."""
    port, folder = find_free_port(), Path.cwd() / "nginx"
    folder.mkdir()
    config = config.replace("server {", f"server {{ listen 127.0.0.1:{port};").replace("/var/log/nginx", str(folder))
    temporary = "".join(f"{each}_temp_path .;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    alone = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{alone} http {{ access_log off; {temporary} {config} }}")
    with start(f"nginx -p {folder} -c nginx.conf -e error.log") as server:
        wait_until(lambda: is_listening(("127.0.0.1", port)), server)
        yield port


@pytest.fixture
def database_folder():
    """Under root it belongs to nobody, since neither database runs as root. Its path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        yield Path(folder)


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


# Capture recipes, run for real on a tiny workload

WORK = "def work = 5.times.map { Time.local(2026).to_s }"
# Long enough for a sampling profiler, however fast the machine is.
CPU_WORK = "def work = (start = Process.times.utime; nil until Process.times.utime > start + 0.03)"


def shorten(recipe):
    """The recipe without root, for a second or two in place of a minute, and with a few requests."""
    for long, short in {
        "sudo ": "",
        r"(?<= )60\b": "2",
        r"(INT|sleep) [13]0": r"\1 1",
        "-t2 -c8 -d30s": "-t1 -c1 -d1s",
        "-n 1000": "-n 100",
        "--runs 5": "--runs 2",
        # Tracing every call into libc while Ruby boots would take three CPU seconds.
        r"(libc\.so.*) ruby app\.rb": r"\1 date",
    }.items():
        recipe = re.sub(long, short, recipe)
    return recipe


CAPTURE_SUFFIXES = {".txt", ".csv", ".tsv", ".json", ".dump"}


def read_new_files(script, **variables):
    """Runs the script, and gives the summary of each file that it wrote."""
    earlier = set(Path().rglob("*.*"))
    shell(script, **variables)
    summaries = [
        summarize(path) for path in sorted(set(Path().rglob("*.*")) - earlier) if path.suffix in CAPTURE_SUFFIXES
    ]
    assert summaries
    assert [each["format"] for each in summaries if each["partial"] or each["skipped_lines"]] == []
    return summaries


def assert_recipe_is_read(recipe):
    tool = re.search(r"\b(strace|ltrace|vmstat|pidstat|top|mpstat|sar|free|ps|time|hyperfine|wrk|ab)[ ;]", recipe)[1]
    need("bash" if tool == "time" else tool)
    if tool.endswith("trace"):
        need_success(f"{tool} -o /dev/null true")
    # RubyGems is most of what a tracer would see of so small a program.
    for summary in read_new_files(shorten(recipe), RUBYOPT="--disable-gems"):
        assert summary["format"].startswith(tool)
        assert summary["rows"] or any(summary["totals"].values())


@for_each("sh", r"(?!#).*\bruby (app|work)\.rb")
def test_a_recipe_that_runs_a_script_is_read(snippet):
    need("ruby")
    for name in ("app.rb", "work.rb"):
        Path(name).write_text(f"{WORK}\nwork")
    assert_recipe_is_read(snippet.code)


@for_each("sh", r"(vmstat|pidstat|top|mpstat|sar) |for i in .*; (free|ps)\b")
def test_a_recipe_for_host_metrics_is_read(snippet):
    assert_recipe_is_read(snippet.code)


@for_each("sh", "(wrk|ab) ")
def test_a_load_test_is_read(snippet):
    need("nginx")
    # The limit keeps wrk, which is bounded only in time, from using a whole core.
    limit = "limit_req_zone $server_port zone=all:32k rate=500r/s; limit_req zone=all burst=50;"
    with start_nginx(limit + "server { location / { empty_gif; } }") as port:
        assert_recipe_is_read(snippet.code.replace("URL", f"http://127.0.0.1:{port}/"))


@pytest.fixture
def worker_pid():
    need("ruby")
    with start("""ruby --disable-gems -e 'loop { File.exist?("."); 5000.times { }; sleep 0.01 }'""") as worker:
        yield str(worker.pid)


@for_each("sh", "timeout .* strace .* PID")
def test_strace_of_a_running_worker_is_read(snippet, worker_pid):
    need("strace")
    if "not permitted" in attempt(f"timeout 0.5 strace -o /dev/null -p {worker_pid}").stderr:
        pytest.skip("this user may not attach to a running process")
    assert_recipe_is_read(snippet.code.replace("PID", worker_pid) + " || [ $? = 124 ]")


PERF = claim_code("sh", "sudo perf ")


def test_the_options_of_perf_are_in_its_help():
    """Recording often takes a permission that CI lacks."""
    need("perf")
    for line in PERF.splitlines():
        described = attempt(f"perf {line.split()[2]} -h 2>&1").stdout
        assert set(re.findall(r" (--?\w+)", line)) <= set(re.findall(r" (--?\w+)", described))


def test_perf_of_a_running_worker_is_read(worker_pid):
    need("perf")
    need_success(f"perf record -g -o - -p {worker_pid} -- true >/dev/null")
    summaries = read_new_files(shorten(PERF).replace("PID", worker_pid))
    assert [each["format"] for each in summaries if each["rows"]] == ["perf", "perf-report"]


@for_each("ruby", r"StackProf\.run")
def test_the_recipes_of_stackprof_are_read(snippet):
    need_gems("stackprof", "rack")
    app = f"Rack::Builder.app do\n{snippet.code}\nrun ->(_) {{ sleep 0.001; [200, {{}}, []] }}\nend"
    Path("app.rb").write_text(f"{CPU_WORK}\napp = {app}\n100.times {{ app.call({{}}) }}")
    summaries = read_new_files("ruby -rrack -rstackprof app.rb")
    assert [(each["format"], each["basis"]) for each in summaries] == [("stackprof", "cpu"), ("stackprof", "wall")]


@for_each("ruby", "profile = RubyProf")
def test_the_recipes_of_ruby_prof_and_memory_profiler_are_read(snippet):
    need_gems("ruby-prof", "memory_profiler")
    Path("app.rb").write_text(f"{WORK}\n{snippet.code}")
    summaries = read_new_files("ruby -rruby-prof -rmemory_profiler app.rb")
    assert [each["format"] for each in summaries if each["rows"]] == ["ruby-prof", "memory-profiler"]


@for_each("sql", "-- MySQL")
def test_the_settings_of_mysql_log_a_slow_statement(snippet, database_folder):
    need("mariadb-install-db", "mariadbd", "mariadb")
    owner, address = database_folder.owner(), f"{database_folder}/socket"
    options = f"--no-defaults --datadir={database_folder} --skip-innodb --default-storage-engine=Aria"
    with start(f"mariadb-install-db {options} --auth-root-authentication-method=normal", owner) as install:
        assert install.wait() == 0
    with start(f"mariadbd {options} --socket={address} --skip-networking", owner) as server:
        wait_until(lambda: is_listening(address), server)
        for statements in (snippet.code, "SELECT SLEEP(0.11)"):
            shell(f'mariadb --no-defaults --user=root --socket={address} <<<"$SQL"', SQL=statements)
    (log,) = database_folder.glob("*-slow.log")
    assert "SELECT SLEEP(?)" in [row["query"] for row in summarize(log)["rows"]]


# Recipes for a Rails app

NGINX = claim_code("nginx")
POSTGRESQL_SETTINGS = claim_code("sql", "-- PostgreSQL")
SQL_LOGGING = claim_code("ruby", r"config\.log_level")
PROFILER = claim_code("ruby", "# config/initializers/incident_profiler")
CAPTURE_COMMAND = claim_code("sh", r".* sh capture-incident\.sh")
TEST_COMMANDS = claim_code("sh", r"(\w+=\w+ )?bin/rails ")
FIRST_GATE = claim_code("toml", r"# rubyperf\.toml")
BASELINE_SCRIPT = claim_code("sh", r"# perf/capture\.sh")
BASELINE_COMMAND = claim_code("sh", r"sh perf/capture\.sh")
BASELINE_GATE = claim_code("toml", r'\[\[check]]\ntrace = "tmp/perf')
IN_MEMORY = "sqlite3::memory:"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def rails_app():
    need_gems("railties", "activerecord", "sqlite3", "stackprof")
    shutil.copytree(ROOT / "tests/rails_app", ".", dirs_exist_ok=True)


@pytest.fixture
def postgresql(database_folder):
    """Yields the variables that lead psql to a new server, which has only a Unix socket."""
    need("initdb", "postgres", "psql")
    data, owner = database_folder / "data", database_folder.owner()
    with start(f"initdb --no-sync --auth=trust --username=postgres {data}", owner) as initdb:
        assert initdb.wait() == 0
    variables = {"PGHOST": str(database_folder), "PGUSER": "postgres", "DATABASE_LOG": "postgresql.log"}
    server = f"postgres -D {data} -k {database_folder} -h '' -c shared_preload_libraries=pg_stat_statements"
    with Path("postgresql.log").open("w") as log, start(server, owner, stderr=log) as process:
        wait_until(lambda: "ready to accept" in Path("postgresql.log").read_text(), process)
        yield variables


def run_sql(statements, variables):
    shell('psql --no-psqlrc -v ON_ERROR_STOP=1 <<<"$SQL"', SQL=statements, **variables)


@pytest.mark.usefixtures("rails_app")
def test_a_service_that_is_set_up_and_captured_as_the_manual_says_is_explained(postgresql):
    need("nginx", "puma", "vmstat", "pidstat")
    run_sql(f"{POSTGRESQL_SETTINGS}\nCREATE EXTENSION pg_stat_statements;", postgresql)
    write("config/initializers/incident_profiler.rb", PROFILER)
    write("config/environments/production.rb", f"Rails.application.configure do\n{SQL_LOGGING}end")
    shutil.copy(DOCS / "capture-incident.sh", ".")
    app_port = find_free_port()
    with (
        start(f"puma -e production -b tcp://127.0.0.1:{app_port}", DATABASE_URL=IN_MEMORY) as puma,
        start_nginx(NGINX.replace(":3000", f":{app_port}")) as port,
    ):
        wait_until(lambda: is_listening(("127.0.0.1", app_port)), puma)
        logs = {"NGINX_LOG": "nginx/access.log", "NGINX_ERROR_LOG": "nginx/error.log"}
        # The test ends the capture, as Ctrl-C does, so that a slow machine cannot run out of time.
        with start(f"env {CAPTURE_COMMAND}", PIDS=str(puma.pid), **logs, **postgresql) as script:
            wait_until(Path("tmp/stackprof/on").exists, script)
            for _ in range(5):
                with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as client:
                    client.request("GET", "/?loops=100000")
                    assert client.getresponse().status == 200
            run_sql("SELECT pg_sleep(2)", postgresql)
            script.terminate()
            assert script.wait() == 0

    summaries = {each["format"]: each for each in summarize_all("web1")}
    assert summaries.keys() >= {"nginx", "rails", "postgresql", "pg-stat-statements", "stackprof", "vmstat", "pidstat"}
    assert "SELECT PG_SLEEP(?)" in [row["query"] for row in summaries["postgresql"]["rows"]]
    assert "OrdersController#index" in [row["name"] for row in summaries["stackprof"]["rows"]]
    (finding,) = (each for each in summaries["rails"]["findings"] if each["id"] == "n-plus-one")
    assert "orders_controller.rb:3" in finding["evidence"]
    requests = run_json("requests", "web1/access.log", "web1/production.log")["rows"]
    assert [each["queue_s"] is not None for each in requests] == [True] * 5
    assert {each["request_id"] for each in requests} == set(rp.read_nginx("web1/access.log").request_id)


@pytest.mark.usefixtures("rails_app")
def test_the_first_gate_fails_on_the_log_of_a_test_with_an_n_plus_one():
    shell(TEST_COMMANDS, DATABASE_URL=IN_MEMORY)
    write("rubyperf.toml", FIRST_GATE)
    result = run("check")
    assert (result.exit_code, "n-plus-one is forbidden" in result.stdout) == (1, True), result.output


@pytest.mark.usefixtures("rails_app")
def test_the_gate_with_baselines_passes_on_what_its_script_captures():
    need_success("strace -o /dev/null true")
    # Tracing a whole boot would take three CPU seconds.
    script = BASELINE_SCRIPT.replace("boot.strace bin/rails runner 1", "boot.strace bin/rails --version")
    write("perf/capture.sh", script.replace("100.times", "5.times"))
    write("rubyperf.toml", BASELINE_GATE)
    shell(BASELINE_COMMAND)
    for trace in Path("tmp/perf").iterdir():
        run("summarize", trace, "--save", f"perf/{trace.stem}.json")
    result = run("check")
    assert result.exit_code == 0, result.output


# rubyperf's own commands and Python

# The small captures that stand in for the files that the examples name.
STAND_INS = {
    "data": "data",
    "log/test.log": "data/rails/test-log-with-includes.log.gz",
    "logs/web1/access.log.gz": "data/nginx/iso8601-rt.log.gz",
    "boot.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
    "old.strace": "data/strace/story/ruby-2.4.1-tz-unset-summary.txt",
    "new.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
    "perf.txt": "data/perf/story/ruby-2.4.1-tz-utc-script.txt",
    "tmp/perf/boot.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
    "traces/boot.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
}
ACCESS_LOG = "".join(
    f'192.0.2.1 - - [31/Jan/2026:09:{minute}:00 +0900] "GET / HTTP/1.1" 200 5 "-" "curl" rt=0.0{minute}\n'
    for minute in range(20, 40)
)
SYNTHETIC = {
    "access.log": ACCESS_LOG,
    "incident/access.log": ACCESS_LOG,
    "before/access.log": ACCESS_LOG,
    "after/access.log": ACCESS_LOG.replace(":09:", ":10:").replace("rt=0.0", "rt=0."),
    "pipes.log": "1798176353.483|0.018|200|GET|/health\n",
    "app.log": '{"took": 18, "request": {"url": "/health"}, "code": 200}\n',
    "benchmark-paste.txt": "Before\nreal\t0m2.104s\n\nAfter\nreal\t0m0.512s\n",
}


@pytest.fixture
def project():
    for name, capture in STAND_INS.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(ROOT / capture)
    for name, text in (SYNTHETIC | {"rubyperf.toml": FIRST_GATE}).items():
        write(name, text)
    Path("perf").mkdir()


@for_each("sh", "dask |rubyperf .* --scheduler")
def test_the_options_for_a_cluster_are_valid(snippet):
    """A cluster costs too much to start twice. The tests of loading run the commands on one."""
    from distributed.cli import dask_scheduler, dask_worker

    _, name, *arguments = shlex.split(snippet.code)
    command = {"scheduler": dask_scheduler.main, "worker": dask_worker.main}.get(name) or cli.get_command(None, name)
    options = command.make_context(name, arguments).params
    # A dashboard listens on every interface by default, whatever --host says.
    address = options["dashboard_address" if snippet.code.startswith("dask") else "scheduler"]
    assert "127.0.0.1:" in address


@pytest.mark.usefixtures("project")
@for_each("sh", "rubyperf ")
def test_the_commands_run(snippet):
    result = run(*shlex.split(re.split(r" (?:\||>>) ", snippet.code)[0])[1:])
    assert result.exit_code == 0, result.output


@for_each("text", "incident/")
def test_the_folders_of_an_incident_name_its_hosts(snippet):
    hosts = re.findall(r"incident/(\w+)/access\.log", snippet.code)
    for host in hosts:
        write(f"incident/{host}/access.log", ACCESS_LOG.replace("curl", host))
    assert sorted(row["host"] for row in run_json("requests", "incident", "--by", "host")["rows"]) == hosts


@pytest.mark.usefixtures("project")
@for_each("python", "def test_")
def test_the_pytest_example_passes(snippet):
    write("test_boot.py", snippet.code)
    assert pytest.main(["--rubyperf-update", "--import-mode=importlib", "test_boot.py"]) == 0
    assert Path("__rubyperf__/test_boot/test_boot.json").exists()


@pytest.mark.usefixtures("project")
@for_each("python")
def test_the_python_runs(snippet):
    names = {"rp": rp}
    exec(snippet.code, names)
    assert names.keys() > {"rp", "__builtins__"}


# What cannot run in a test


@for_each("ruby", "Vernier|on_worker_boot")
def test_ruby_for_a_gem_that_debian_lacks_has_valid_syntax(snippet):
    need("ruby")
    assert shell('ruby --disable-gems -c <<<"$CODE"', CODE=snippet.code) == "Syntax OK\n"


@for_each("sh", r"sudo (rbspy|apt-get) |heroku |jmeter ")
def test_a_command_that_needs_an_account_or_a_missing_tool_has_valid_syntax(snippet):
    assert shell('bash -n <<<"$CODE"', CODE=snippet.code) == ""


@for_each("sh", r"make |pip install |python |\.ci/|UPDATE_DOCS=")
def test_a_command_for_the_checkout_names_what_exists(snippet):
    command = snippet.code
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r"^make (\S+)", command)) <= set(targets)
    assert set(re.findall(r"\[(\w+)]", command)) <= set(extras)
    assert [name for name in re.findall(r"\S+\.py|\.ci/\S+", command) if not (ROOT / name).exists()] == []
