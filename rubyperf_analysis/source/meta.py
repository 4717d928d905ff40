"""The facts that a reader notes about a capture. They are saved as they are, so each is a plain JSON value."""

from typing import Literal, TypedDict


class Meta(TypedDict, total=False):
    # Of any capture.
    utc_offset_s: int
    """The zone of its clock."""
    died: str
    """How the measured process ended, if not well, such as `exited with 1`."""
    operations: float
    """The `per` that a snapshot was taken with."""
    run: int
    """In a saved summary: which run this file was a part of."""

    # Of calls.
    level: Literal["system", "library"]
    clock: Literal["wall"]
    whole_trace: bool
    """It is a table, or follows its own threads, or begins where its process does. So it needs no sibling file."""

    # Of requests.
    from_server: bool
    """A web server wrote it, and not a load tool or the application."""
    bytes_include_headers: bool
    clock_grain_s: int
    """Its only clock tells whole seconds."""

    # Of queries.
    is_thresholded: bool
    """The log leaves out fast statements."""
    threshold_s: float
    """The lowest duration that it has."""
    is_cumulative: bool
    """Its counters run since their last reset, and no earlier snapshot was subtracted."""

    # Of profiles.
    event: str
    weight_unit: str
    """`ns` (measured), `nominal_us` (an interval that was only asked for), `allocations`, `bytes` or `events`."""
    weight_per_sample: int
    notes: list[str]

    # Of timelines. These move into its tables.
    unrecorded: list[str]
    """States that the format never tells apart, whose times are unknown."""
    blind_to_gc: bool
    no_blame: str
    """A sentence on why the file cannot say who held the lock."""
