"""Expected figures of real captures are awk's. Texts in this file are synthetic unless they are said to be real."""

# ruff: noqa: E501

import random

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.kinds import series
from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA, row, run, summarize

PRODUCTION = DATA / "production"
KIB, MIB, GIB = 2**10, 2**20, 2**30
BANNER = "Linux 6.1.0 (web1) \t2026-10-25 \t_x86_64_\t(2 CPU)\n\n"


@pytest.fixture
def write(tmp_path):
    def to_file(text, name="capture"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return to_file


def has_totals(path, **expected):
    found = summarize(path)
    assert {name: found["totals"][name] for name in expected} == {
        name: value and pytest.approx(value, rel=1e-4) for name, value in expected.items()
    }
    assert not found["skipped_lines"]


def test_vmstat_s_free_memory_includes_the_cache():
    has_totals(PRODUCTION / "isu-08/during/vmstat.txt", free_min_bytes=23603600 * KIB, swap_in_bytes=0)


def test_vmstat_in_megabytes_is_told_by_its_figures():
    assert 20 * GIB < summarize(DATA / "host/vmstat-wide-megabytes.txt")["totals"]["free_min_bytes"] < 24 * GIB


def test_a_swapping_host_in_vmstat(write):
    header = " r  b   swpd   free   buff  cache   si   so    bi    bo   in   cs us sy id wa st\n"
    line = " 1  6   9000  51200    400  30000 4200 5100  9000  5300 3000 4000  6 14  5 75  0\n"
    swapping = {"swap_in_bytes": 4200 * KIB, "swap_out_bytes": 5100 * KIB, "swap_used_max_bytes": 9000 * KIB}
    has_totals(write(header + line * 3), free_min_bytes=81600 * KIB, **swapping)


def test_top_s_memory():
    expected = {"free_min_bytes": 21796.8 * MIB, "memory_limit_bytes": 24102.7 * MIB, "swap_used_max_bytes": 0}
    has_totals(PRODUCTION / "isu-02/during/top.txt", **expected)


@pytest.mark.parametrize(
    ("memory", "limit_bytes"),
    [
        ("Mem: 8000k total, 7000k used, 100k free, 20k buffers\nSwap: 90k total, 50k used, 40k free, 3k cached", 8192000),
        ("KiB Mem : 26385388+total, 9 free, 7 used, 1 buff/cache\nKiB Swap: 90 total, 40 free, 50 used. 123 avail Mem", None),
    ],
)  # fmt: skip
def test_an_old_top_s_memory_and_a_figure_that_is_cut(memory, limit_bytes, write):
    path = write(f"top - 15:42:24 up 41 min,  0 user,  load average: 4.97, 7.87, 10.55\n{memory}\n")
    has_totals(path, memory_limit_bytes=limit_bytes, free_min_bytes=123 * KIB, swap_used_max_bytes=50 * KIB)


@pytest.mark.parametrize(
    "figures",
    [
        "4194304 1 1 1 1 1048576\nSwap: 1 2097152 1",
        "4294967296 1 1 1 1 1073741824\nSwap: 1 2147483648 1",
        "4096 1 1 1 1 1024\nSwap: 1 2048 1\nTotal: 1 1 1",
        "4 1 1 1 1 1\nSwap: 1 2 1",
        "4.0Gi 1Mi 1Mi 0B 1Mi 1.0Gi\nSwap: 3.0Gi 2.0Gi 1.0Gi",
    ],
)
def test_free_in_each_unit(figures, write):
    samples = (f"17982133{n}0\n  total used free shared buff/cache available\nMem: {figures}\n" for n in range(3))
    expected = {"memory_limit_bytes": 4 * GIB, "free_min_bytes": GIB, "swap_used_max_bytes": 2 * GIB}
    has_totals(write("".join(samples)), samples=3, duration_s=20, **expected)


def test_sar_s_reports_on_memory(write):
    reports = (
        "08:06:18 pswpin/s pswpout/s\n08:06:19 10.00 20.00\n\n"
        "08:06:18 pgpgin/s pgpgout/s fault/s majflt/s\n08:06:19 76.00 1764.00 594.00 7.00\n\n"
        "08:06:18 kbmemfree kbavail kbmemused %memused\n08:06:19 100 300 676912 2.74\n\n"
        "08:06:18 kbswpfree kbswpused %swpused\n08:06:19 0 50 100.00\n"
    )
    path = write(BANNER + reports)
    has_totals(path, swap_in_bytes=40960, swap_out_bytes=81920, free_min_bytes=300 * KIB, swap_used_max_bytes=50 * KIB)
    assert list(rp.load(path).events["major_faults"]) == [7]
    assert list(rp.load(path).events["swapping"]) == [30]


def test_pidstat_keeps_a_process_whose_io_is_hidden(write):
    text = "# Time UID PID majflt/s RSS kB_rd/s iodelay Command\n02:00:00 1 900 3.00 400 -1.00 0 ruby\n"
    has_totals(write(BANNER + text), rss_max_bytes=400 * KIB)


@pytest.mark.parametrize(
    ("times", "duration_s"),
    [
        (["02:59:00", "02:59:30", "02:00:00", "02:00:30"], 90),  # the end of summer time
        (["02:10:00", "02:10:05", "02:10:01", "02:10:06"], 6),  # a correction
        (["23:59:30", "00:00:00", "00:00:30"], 60),
    ],
)
def test_time_never_goes_back(times, duration_s, write):
    path = write(BANNER + "# Time UID PID RSS Command\n" + "".join(f"{time} 1 9 400 ruby\n" for time in times))
    has_totals(path, duration_s=duration_s)
    assert rp.load(path).events["clock_s"].is_monotonic_increasing


def test_hosts_are_shown_apart_even_with_the_same_pid(write):
    files = [
        write(BANNER.replace("web1", host) + "# Time UID PID RSS Command\n" + "".join(f"02:00:0{n} 1 1 {rss} puma\n" for n in range(5)), host)
        for host, rss in (("web1", 100), ("web2", 900))
    ]  # fmt: skip
    found = summarize(*files)
    assert {each["source"]: each["rss_max_bytes"] for each in found["rows"]} == {"web1": 100 * KIB, "web2": 900 * KIB}
    assert found["totals"]["duration_s"] == 4


def test_each_host_s_vmstat_is_beside_the_blend():
    files = [PRODUCTION / "isu-08/during/vmstat.txt", PRODUCTION / "pg-10/during/web-1/vmstat.txt"]
    assert {each["source"]: each["cpu_user_share"] for each in summarize(*files)["sources"]} == {
        str(file.relative_to(PRODUCTION)): summarize(file)["totals"]["cpu_user_share"] for file in files
    }


def test_processes_have_roles():
    rows = summarize(PRODUCTION / "isu-09/during/pidstat.txt")["rows"]
    roles = {each["command"]: each["role"] for each in rows}
    assert roles == {"sidekiq": "jobs", "mariadbd": "database", "redis-server": "other"}
    assert rp.load(PRODUCTION / "isu-09/during/pidstat.txt").events["max_workers"].max() == 10


COMMANDS = [
    ("TOKEN=VALUE /usr/bin/ruby app.rb", "ruby", "other"),
    ("TOKEN=a VALUE bundle exec sidekiq", "sidekiq", "jobs"),
    ("URL=postgres://VALUE:VALUE@db/VALUE", "(unnamed)", "other"),
    ("/srv/KEY=VALUE/VALUE", "(unnamed)", "other"),
    ("VALUE@example.com", "(unnamed)", "other"),
    ("https://example.com/VALUE", "(unnamed)", "other"),
    ("[TOKEN=VALUE]", "(unnamed)", "other"),
    ("ruby /home/VALUE/bin/puma -b tcp://VALUE", "ruby puma", "web"),
    ("puma: cluster worker 0: 99 [VALUE]", "puma: cluster worker 0", "web"),
    ("unicorn=VALUE master", "(unnamed)", "other"),
    ("unicorn worker[2] -c VALUE TOKEN=VALUE", "unicorn worker[2]", "web"),
    ("Passenger RubyApp: /srv/VALUE", "Passenger RubyApp", "web"),
    ("Passenger VALUE", "Passenger", "other"),
    ("solid-queue-worker(1.1.0): waiting for jobs in VALUE", "solid-queue-worker", "jobs"),
    ("postgres: 15/main: VALUE shop 10.0.0.1(5) SELECT", "postgres", "database"),
    ("mysql -pVALUE", "mysql", "other"),
    ("[kworker/0:1-events]", "[kworker/0:1-events]", "other"),
]


@pytest.mark.parametrize(
    ("format", "header", "line"),
    [
        ("ps", "PID RSS COMMAND", "{} 400 {}"),
        ("top", "PID USER PR NI VIRT RES %CPU COMMAND", "{} a 20 0 900 400 1.0 {}"),
        ("pidstat", BANNER + "# Time UID PID RSS Command", "02:00:00 1 {} 400 {}"),
    ],
)
def test_no_value_in_a_command_line_is_kept(format, header, line, write, tmp_path):
    marker = "".join(random.Random(header).choices("qxzjkw", k=9))
    rows = [line.format(pid, each[0].replace("VALUE", marker)) for pid, each in enumerate(COMMANDS, 1)]
    path = write("\n".join([header, *rows, ""]))
    found = summarize(path, "--format", format, "--top", "50", "--save", tmp_path / "saved.json")
    for pid, (_, title, role) in enumerate(COMMANDS, 1):
        assert (row(found, pid=pid)["command"], row(found, pid=pid)["role"]) == (title, role)
    assert run("export", path, "--format", format, "--to", "csv", "-o", tmp_path / "out.csv").exit_code == 0
    assert marker not in (tmp_path / "saved.json").read_text() + (tmp_path / "out.csv").read_text()
    assert marker not in rp.load(path, format=format).events.to_csv()


def pool_of(path):
    return series.describe_pool(gather(locate(path), ReadOptions())[0].summary)


def test_readings_that_repeat_a_check_in_are_one_observation():
    assert pool_of(DATA / "host/puma-stats-cluster.jsonl").observations == 6
    assert pool_of(DATA / "host/puma-stats-single.jsonl").observations > 20


@pytest.mark.parametrize(("backlog", "saturated_share"), [(14, 1), (0, 0)])
def test_a_backlog_in_one_worker_is_a_queue(backlog, saturated_share, write):
    status = '{{"last_status":{{"backlog":{},"pool_capacity":{},"max_threads":3}}}}'.format
    path = write(f'{{"worker_status":[{status(backlog, 0)},{status(0, 2)}]}}\n')
    assert pool_of(path).saturated_share == saturated_share


def test_puma_s_stats_show_each_replaced_worker():
    # The file has eight pids, of which two are in its first line.
    assert rp.load(PRODUCTION / "pg-22/during/web-1/puma-stats.jsonl").events["worker_boots"].sum() == 6


def test_a_backlog_of_jobs():
    path = PRODUCTION / "isu-09/during/queues.log"
    has_totals(path, samples=24, duration_s=46, queue_size_max=2192, retry_size_max=0)
    assert [each["queue"] for each in summarize(path)["queues"]] == ["default"]


BOTH_QUEUES = [("default", 3, 1.5), ("mail", 2, 1.0)]


# The JSON, and what Ruby inspected, are real output of Sidekiq 6.4.1, with rounder latencies.
@pytest.mark.parametrize(
    ("record", "queues"),
    [
        ('[{"name":"default","size":3,"latency":1.5},{"name":"mail","size":2,"latency":1.0}]\n', BOTH_QUEUES),
        ('{"default"=>{:size=>3, :latency=>1.5}, "mail"=>{:size=>2, :latency=>1.0}}\n', BOTH_QUEUES),
        ('[["default", 3, 1.5], ["mail", 2, 1.0]]\n', BOTH_QUEUES),
        ("queue=default size=3 latency=1.5s\nqueue=mail size=2 latency=1.0s\n", BOTH_QUEUES),
        ('{\n "queues": {\n  "default": 3,\n  "mail": 2\n }\n}\n', [("default", 3, None), ("mail", 2, None)]),
        (
            "#<Sidekiq::Stats:0x00007fe0182ba908 @stats={:processed=>0, :failed=>0, :scheduled_size=>0, "
            ":retry_size=>0, :dead_size=>0, :processes_size=>0, :default_queue_latency=>1.5}>\n",
            [("(all)", None, 1.5)],
        ),
        (
            '{"sidekiq":{"processed":0,"failed":0,"busy":0,"processes":0,"enqueued":5,"scheduled":0,"retries":0,'
            '"dead":0,"default_latency":1.5},"redis":{"redis_version":"7.0.15"},"server_utc_time":"08:11:05 UTC"}',
            [("(all)", 5, 1.5)],
        ),
    ],
)
def test_queue_statistics_as_people_write_them(record, queues, write):
    path = write("".join(f"17982133{n}0\n{record}" for n in range(3)))
    has_totals(path, samples=3, duration_s=20)
    assert [(each["queue"], each["size_max"], each["latency_max_s"]) for each in summarize(path)["queues"]] == queues


def test_each_dyno_is_a_host(write):
    line = (
        "2026-12-29T12:00:{0}0.123456+00:00 heroku[{1}]: source={1} dyno=heroku.1.ab sample#memory_total={2}.00MB "
        "sample#memory_rss=1.00MB sample#memory_swap={3}.00MB sample#memory_pgpgin=9pages sample#memory_quota=512.00MB\n"
    )
    path = write("".join(line.format(n, "web.1", 600, 88) + line.format(n, "web.2", 200, 0) for n in range(4)))
    has_totals(path, used_max_bytes=600 * MIB, memory_limit_bytes=512 * MIB, duration_s=30)
    dynos = {
        each["source"]: (each["free_min_bytes"], each["swap_used_max_bytes"]) for each in summarize(path)["sources"]
    }
    assert dynos == {"web.1": (0, 88 * MIB), "web.2": (312 * MIB, 0)}
