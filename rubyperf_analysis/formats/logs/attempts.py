"""Makes one event of the records that a job runner writes for each attempt: its start, its end, and notes.

pid=7 tid=f0d class=SyncJob jid=7029 INFO: start
pid=7 tid=f0d class=SyncJob jid=7029 INFO: Performing SyncJob (Job ID: f5) from Sidekiq(low) enqueued at 2026-...
pid=7 tid=f0d class=SyncJob jid=7029 elapsed=0.01 INFO: fail
pid=7 tid=f0d WARN: {"context":"Job raised exception","job":{"queue":"low","class":"SyncJob"}}
pid=7 tid=f0d WARN: Net::ReadTimeout: no answer
"""

import polars as pl

from rubyperf_analysis.formats.logs import prefix
from rubyperf_analysis.formats.logs.columns import EXCEPTION, fill_columns, measure_job_wait_s

GAVE_UP = r"(?:Retrying|Stopped retrying|Discarded) [^ ]+ .*?due to an? "
"""Active Job's line for an exception that `retry_on` or `discard_on` handled. The runner then logs a success."""
AFTERMATH_LINES = 200
"""How far after a failure, among the lines of other threads, its exception is looked for."""

_WAITING_RECORDS = 100_000
_TEXT, _STEP = pl.col("outcome"), pl.col("step")
_START, _END = 0, 1
_IS_NOTE = _STEP.is_null()


class Attempts:
    def __init__(self, outcomes: tuple[str, str, str], *, echoes: bool) -> None:
        self._outcomes, self._echoes = outcomes, echoes
        self._waiting = pl.DataFrame()
        self._queues: dict[str, str] = {}

    def add_batch(self, records: pl.DataFrame, *, is_last: bool) -> pl.DataFrame:
        """Take the next batch of records, and return the attempts that no later line can add to."""
        records = pl.concat([self._waiting, self._read(records)], how="diagonal_relaxed")
        if records.is_empty():
            return records
        numbered = _number_attempts(records, echoes=self._echoes)
        ended = pl.col("number").filter(_STEP == _END).max().over("attempt")
        is_settled = (ended + AFTERMATH_LINES < pl.col("number").max()).fill_null(False)
        is_over = is_settled | (pl.col("attempt") < pl.col("attempt").max().over("writer")) | is_last
        numbered = numbered.with_columns(is_over=is_over)
        waiting = numbered.filter(~pl.col("is_over")).drop("attempt", "is_over")
        self._waiting = waiting.sort("number").tail(_WAITING_RECORDS)
        return self._fill_queues(_build_events(numbered.filter("is_over").drop("is_over", "writer")))

    def _read(self, records: pl.DataFrame) -> pl.DataFrame:
        """Keep the starts, the ends, and the notes that say something, each with its `step` and its `writer`."""
        starts, succeeds, fails = (_TEXT.str.contains(each) & pl.col("action").is_not_null() for each in self._outcomes)
        # A job may log the word `done` itself, which has no duration.
        is_timed = pl.col("request_s").is_not_null()
        step = pl.when(starts).then(_START).when((succeeds & is_timed) | (fails & (is_timed | (_TEXT != "fail"))))
        note = pl.when(_IS_NOTE).then(_TEXT)
        handled = note.str.extract(rf"^(?:\[[^\]]*\] )*{GAVE_UP}({EXCEPTION})")
        writers = pl.selectors.by_name("origin", "server", "pid", require_all=False)
        read = records.with_columns(step=step.then(_END).cast(pl.Int8)).with_columns(
            failed=(fails & ~_IS_NOTE) | handled.is_not_null(),
            error=pl.col("error").fill_null(handled),
            raised=pl.coalesce(note.str.extract(rf"^({EXCEPTION}): "), note.str.extract(rf" \(({EXCEPTION})\)$")),
            job_queue=pl.coalesce(
                "job_queue",
                note.str.extract(r"Performing [^ ]+ \(Job ID: [^)]*\) from \w+\(([^)]*)\)"),
                note.str.extract(r'^\{"(?:context|retry|class)".*?"queue"(?::|=>)"([^"]*)"'),
            ),
            enqueued=prefix.extract_clock(
                note.str.extract(r"Performing [^ ]+ \(Job ID: [^)]*\) from [^ ]+ enqueued at (.*)")
            ),
            writer=pl.struct(writers, pl.coalesce("thread", "job_id")).hash(),
        )
        says = pl.any_horizontal(pl.col("step", "error", "raised", "job_queue").is_not_null())
        return read.filter(says).drop("outcome")

    def _fill_queues(self, events: pl.DataFrame) -> pl.DataFrame:
        """Sidekiq names the queue only after a failure. Given to those alone, it would seem to be the cause."""
        known = events.select("action", "job_queue").drop_nulls().unique("action", maintain_order=True)
        self._queues = dict(known.rows()) | self._queues
        usual = pl.col("action").replace_strict(self._queues, default=None, return_dtype=pl.String)
        return fill_columns(events, {"job_queue": usual})


def _number_attempts(records: pl.DataFrame, *, echoes: bool) -> pl.DataFrame:
    """Give each record its `attempt`. A note belongs to the last start or end of its writer."""

    def before(name: str) -> pl.Expr:
        return pl.col(name).gather(pl.when(~_IS_NOTE).then(pl.int_range(pl.len())).forward_fill().shift())

    # A job may log the word `start` itself.
    is_echo = before("step").eq(_STEP) & ((_STEP == _START) | echoes)
    is_near = pl.col("number") - before("number") < AFTERMATH_LINES
    goes_on = before("job_id").eq_missing(pl.col("job_id")) & ((before("step") < _STEP) | (is_echo & is_near))
    is_new = (~_IS_NOTE & ~goes_on.fill_null(False)) | pl.col("writer").ne_missing(pl.col("writer").shift())
    return records.sort("writer", "number").with_columns(attempt=is_new.cum_sum())


def _build_events(records: pl.DataFrame) -> pl.DataFrame:
    has_ended = (_STEP == _END).fill_null(False).cum_max()
    own = ("attempt", "number", "time", "step", "failed", "raised")
    attempts = records.group_by("attempt").agg(
        pl.exclude(own).drop_nulls().first(),
        pl.col("number", "time").filter(~_IS_NOTE).last(),
        pl.col("failed").any(),
        began=pl.col("time").filter(_STEP == _START).first(),
        finished=(_STEP == _END).any(),
        raised=pl.col("raised").filter(has_ended).drop_nulls().first(),
    )
    # Delayed Job gives a failure no duration.
    by_clock = pl.when("finished").then((pl.col("time") - pl.col("began")).dt.total_microseconds() / 1e6).clip(0)
    events = attempts.drop_nulls("number").with_columns(
        pl.col("request_s").fill_null(by_clock),
        error=pl.when("failed").then(pl.coalesce("error", "raised")),
    )
    events = fill_columns(events, {"waited_s": measure_job_wait_s(pl.col("began"), pl.col("enqueued")).clip(0)})
    return events.drop("attempt", "began", "raised", "enqueued", "job_id").sort("number")
