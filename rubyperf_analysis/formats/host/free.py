"""free, run once, with -s, or in a loop with `date`.

               total        used        free      shared  buff/cache   available
Mem:            23Gi       1.1Gi        21Gi        84Mi       1.8Gi        22Gi
Swap:             0B          0B          0B
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.host.clock import DATE_LINE
from rubyperf_analysis.formats.host.lines import (
    LINE,
    SIZE,
    keep_if,
    parse_number,
    parse_size,
    pick,
    read_samples,
    split_rows,
)
from rubyperf_analysis.source.reading import Reading

HEADER = r"total +used +free +shared +buff\S*(?: +[a-z]+)+$"
_LEAST_MEMORY_BYTES = 400 * 2**20
"""Nothing says whether -b, -m or -g was given. Just one unit gives a host between this and 1024 times this."""


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    is_header, is_date = LINE.str.contains(f"^{HEADER}"), LINE.str.contains(DATE_LINE)
    context = {"header": pl.when(is_header).then(LINE), "stamp": keep_if(DATE_LINE)}
    for lines in read_samples(reading, context, is_date | (is_header & ~is_date.shift(fill_value=False))):
        is_swap = LINE.str.contains(rf"^Swap:(?: +{SIZE}){{3}}$")
        swap = lines.filter(is_swap).select("sample", swap=LINE.str.extract(r"^Swap: +\S+ +(\S+)"))
        is_unused = LINE.str.contains(r"^(?:Total|Low|High|Comm|-/\+ buffers/cache):")
        figures = lines.filter(~is_header & ~is_date & ~is_swap & ~is_unused)
        rows = split_rows(figures, reading, lambda _: SIZE, prefix=r"Mem:\s+").join(swap, on="sample", how="left")
        total = parse_number(pick(rows, "total"))
        unit = 1024.0 ** (_LEAST_MEMORY_BYTES / total).log(1024).ceil().clip(0, 3)
        # A count of bytes is one of whole pages, so any other is of KiB on a very large host.
        unit = pl.when((unit == 1) & (total % 4096 != 0)).then(1024.0).otherwise(unit)
        texts = [*(pick(rows, word) for word in ("available", "free", "buffers", "cached", "total")), pl.col("swap")]
        available, free, buffers, cached, limit, swap_used = (
            pl.coalesce(parse_number(text) * unit, parse_size(text)) for text in texts
        )
        yield rows.select(
            *("sample", "stamp"),
            memory_limit_bytes=limit,
            free_bytes=pl.coalesce(available, free + buffers + cached),
            swap_used_bytes=swap_used,
        )
