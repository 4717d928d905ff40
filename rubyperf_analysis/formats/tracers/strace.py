"""strace: `strace -f -c -o FILE ruby app.rb` for a table, `strace -f -tt -T -o FILE ruby app.rb` for a raw trace.

write(1, "f(x) = -1 ENOENT (no)", 21)   = 21                  strings can hold anything, so read from the right
read(5</srv/a (1) = 2.rb>, "", 8192)    = 0                   -y paths are not quoted
read(5, 0x7ffd, 8)                      = ? ERESTARTSYS (To be restarted if SA_RESTART is set)    a failed call
exit_group(0)                           = ?                   never returned, so not counted
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.tracers import syntax
from rubyperf_analysis.formats.tracers.detection import sniff_tracer
from rubyperf_analysis.formats.tracers.reader import read_tracer
from rubyperf_analysis.formats.tracers.syntax import CUT, DURATION, LINE, Dialect, map_where
from rubyperf_analysis.source.reading import Reading

_NAME = r"[a-z_][a-z0-9_]*"
_TAMPERED = r"(?: \((?:INJECTED|DELAYED)\))*"
# In German and French an error's text can hold parentheses of its own.
_FAILURE = rf'(?:-1|\?) (?:E[A-Z0-9_]+ \((?:[^()"]|\([^()"]*\))*\)|\(errno [0-9]+\)|{CUT}){_TAMPERED}'
# Quotes must pair up, which they do not if this began inside a string.
_REMARK = rf'(?:[^"\\]|\\.|{syntax.STRING})*'
_SUCCESS = rf"(?:0x[0-9a-f]+|[0-9]+|-[2-9]|-[0-9]{{2,}})(?:<{_REMARK}>)?(?: ?\({_REMARK}\)| /\*{_REMARK}\*/)?"

_TAKES_A_PATH = (
    r"^(?:open(?:at2?)?|creat|(?:old)?l?stat(?:64|x|fs|fs64)?|(?:new)?fstatat(?:64)?|f?access(?:at2?)?|execve(?:at)?"
    r"|(?:readlink|unlink|mkdir|mknod|link|symlink)(?:at)?|rename(?:at2?)?|rmdir|ch(?:dir|root|mod)|fchmodat2?"
    r"|l?chown(?:32)?|fchownat|truncate(?:64)?|utime(?:s|nsat)?|l?(?:get|set|list|remove)xattr|inotify_add_watch)$"
)
_DESCRIPTOR = r"(?:[0-9]+|AT_FDCWD)</"

_BARE_CALL = Regex(rb"(?:[0-9]+[:.][0-9:.]+ )?(?!execve)[a-z_0-9]+\(")


def _extract_callee(lines: pl.Series) -> pl.Expr:
    callee = rf"{_NAME}(?:\(| resumed>)"
    # Capturing is slow, and needed only where -Y puts a thread's name, which could be anything, first.
    if lines.head(10_000).str.contains(r"^[ \t]*(?:\[pid +)?[0-9]+<").any():
        return LINE.str.extract(rf"{syntax.PREFIX}(?:<\.\.\. )?({callee})")
    return LINE.str.extract(callee, 0)


def _add_details(lines: pl.DataFrame) -> pl.DataFrame:
    text, begins = lines["line"], ~lines["resumed"]
    takes_path = begins & lines["name"].is_in(_match_names(lines, _TAKES_A_PATH))
    clones = begins & lines["name"].is_in(_match_names(lines, "^clone3?$"))
    lines = lines.with_columns(
        path=map_where(takes_path, text, syntax.extract_first_string),
        threads=map_where(clones, text, lambda calls: calls.str.contains("CLONE_THREAD").cast(pl.Int64)),
    )
    if (asks_time := begins & (lines["name"] == "clock_gettime")).any():
        reads_cpu = map_where(asks_time, text, lambda calls: calls.str.contains("PROCESS_CPUTIME").cast(pl.Int64))
        lines = lines.with_columns(cpu_clock=reads_cpu)
    return _add_descriptor_paths(lines) if text.filter(begins).str.contains("</", literal=True).any() else lines


def _match_names(lines: pl.DataFrame, pattern: str) -> list[str]:
    return [name for name in lines["name"].unique() if re.match(pattern, name)]


def _add_descriptor_paths(lines: pl.DataFrame) -> pl.DataFrame:
    """-y names the file behind a descriptor. Sockets and pipes, whose names begin with no slash, are left out."""
    decoded = pl.when(LINE.str.contains(rf"^[^(]*\({_DESCRIPTOR}") & ~pl.col("resumed")).then(LINE)
    lines = lines.with_columns(behind=decoded.str.extract(r"^[^(]*\([^<]*<((?:[^<>\\]|\\.)*)"))
    behind, path = pl.col("behind"), pl.col("path")
    within = pl.when(~path.str.starts_with("/")).then(behind.str.strip_suffix("/") + "/" + path)
    return lines.with_columns(path=pl.coalesce(within, path, behind)).drop("behind")


def _extract_errno(lines: pl.Series) -> pl.Series:
    ending = rf"= {_FAILURE}(?:{DURATION})?$"

    def name_errors(failures: pl.Series) -> pl.Series:
        return failures.str.extract(ending, 0).str.extract(r"E[A-Z0-9_]+|errno [0-9]+", 0).fill_null("unknown")

    return map_where(lines.str.contains(ending), lines, name_errors)


_DIALECT = Dialect(
    tool="strace",
    level="system",
    columns=("%time", "seconds", "usecs/call", "calls", "errors", "syscall"),
    opening=rf"{_NAME}\(|<\.\.\. {_NAME} resumed>",
    result=f"{_FAILURE}|{_SUCCESS}|{CUT}",
    callee=_extract_callee,
    details=_add_details,
    errno=_extract_errno,
)


def _split_thread_file(path: str) -> tuple[str, int] | None:
    """Split the FILE.TID that -ff writes. FILE.1 beside FILE.2 are numbered runs, not threads."""
    found = re.fullmatch(r"(.+)\.([1-9][0-9]{0,6})(\.(?:gz|zst|xz|bz2))?", path)
    if not found or all(Path(f"{found[1]}.{number}{found[3] or ''}").exists() for number in (1, 2)):
        return None
    return found[1], int(found[2])


def _name_run(path: str) -> str:
    return f"{thread[0]}.TID" if (thread := _split_thread_file(path)) else path


def _prepare_joining(name: str, data: bytes) -> bytes | None:
    """With the thread's id before each line, the files of `strace -ff` read as one of `strace -f`."""
    if not (_BARE_CALL.match(data) and data.endswith(b"\n") and (thread := _split_thread_file(name))):
        return None
    prefix = b"%d " % thread[1]
    return prefix + data[:-1].replace(b"\n", b"\n" + prefix) + b"\n"


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    thread = _split_thread_file(reading.source.name)
    for batch in read_tracer(_DIALECT, reading):
        yield batch.with_columns(pl.col("tid").fill_null(thread[1])) if thread and "tid" in batch.columns else batch
    if reading.is_joined:
        reading.meta.pop("whole_trace", None)
    if thread and not reading.meta.get("whole_trace"):
        reading.meta.pop("died", None)  # It may be a child's file, and a child may fail without harm.


_CAPTURE = "strace -f -c -o calls.txt ruby app.rb (or -f -tt -T for a raw trace)"
_SNIFF = partial(sniff_tracer, "strace")
FORMAT = Format("strace", "calls", "strace", _CAPTURE, _SNIFF, _read, run_of=_name_run, joinable=_prepare_joining)
