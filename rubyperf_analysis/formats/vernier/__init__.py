"""Vernier's profiles, in the Firefox Profiler's processed format: samples by default, thread markers as a timeline.

Vernier.profile(out: "profile.json.gz") { work }
"""

from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.vernier import document, markers, samples

_CAPTURE = 'Vernier.profile(out: "profile.json.gz") { work }'

FORMAT = Format(
    name="vernier",
    kind="profile",
    title="Vernier",
    capture=_CAPTURE,
    sniff=document.sniff,
    read=samples.read,
    timeline=Format(
        name="vernier-timeline",
        kind="timeline",
        title="Vernier thread markers",
        capture=_CAPTURE,
        sniff=document.sniff,
        read=markers.read,
    ),
)
