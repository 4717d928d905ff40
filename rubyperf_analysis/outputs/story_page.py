"""The words with which a report and a notebook open."""

from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.secrets import masked
from rubyperf_analysis.diagnosis import sentences
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.findings import Cause
from rubyperf_analysis.outputs import summary_page
from rubyperf_analysis.outputs.blocks import Block, Heading, Paragraph

_MANY_SKIPPED = 0.02


def opening(explanation: Explanation) -> tuple[list[Block | Cause], list[Block | Cause]]:
    """Return the verdict with the leading cause, and what comes after the chart that shows it."""
    causes = [_with_sightings(each, explanation) for each in explanation.causes]
    fixed = [
        Paragraph(f"Fixed: {each.title} ({each.id}). {_as_it_was(each, explanation)}".strip(), "fixed")
        for each in explanation.fixed
    ]
    told: list[Block | Cause] = [*fixed, *causes]
    rest = [*told[1:], *map(Paragraph, sentences.remarks(explanation))]
    if step := sentences.next_capture(explanation):
        rest.append(Paragraph(f"Next: {step}"))
    if explanation.standing:
        rest += [
            Heading(sentences.standing_title(explanation)),
            *(_with_sightings(each, explanation) for each in explanation.standing),
        ]
    fates = explanation.incident.fates.findings()
    for fate, words in (
        ("gone", "No longer seen"),
        ("unverified", "Seen before, and the later captures could not show it"),
    ):
        if others := [each for each in fates[fate] if each.id not in (one.id for one in explanation.fixed)]:
            rest.append(Paragraph(f"{words}: {'; '.join(f'{each.title} ({each.id})' for each in others)}."))
    return [_verdict(explanation), *told[:1]], rest


def _as_it_was(finding: Finding, explanation: Explanation) -> str:
    """Evidence that compares the sides reads from the good one to the bad one, which here would be backwards."""
    before = explanation.incident.before
    return f"Before the fix: {finding.evidence}" if before and finding in before.diagnosis.findings else ""


def _verdict(explanation: Explanation) -> Paragraph:
    causes, sentence = explanation.causes, sentences.headline(explanation)
    if explanation.verdict or causes:
        return Paragraph(sentence, explanation.verdict or causes[0].confidence)
    if ruled_out := sorted(explanation.incident.diagnosis.ruled_out):
        return Paragraph(f"{sentence} Ruled out: {', '.join(ruled_out)}.", "same")
    return Paragraph(f"{sentence} No known problem could be ruled out either.", "inconclusive")


def _with_sightings(finding: Finding, explanation: Explanation) -> Finding | Cause:
    """A problem that several captures show is told once, with the evidence of each."""
    return next(
        (each for each in explanation.incident.findings if each.lead == finding and each.sightings[1:]), finding
    )


def warnings(explanation: Explanation, *, show_private: bool) -> tuple[list[Block], list[Block]]:
    """Return those that undermine the verdict, because a capture is not whole, and the others."""
    sides = (side for side in (explanation.incident, explanation.incident.before) if side)
    grave = {
        text
        for side in sides
        for capture in side.captures
        if capture.summary.partial or capture.summary.skipped_lines > _MANY_SKIPPED * capture.summary.lines_read
        for text in capture.warnings()
    }
    texts = sorted(explanation.warnings(), key=lambda text: text not in grave)
    blocks = summary_page.warnings(texts if show_private else list(map(masked, texts)))
    count = len(grave.intersection(texts))
    return blocks[:count], blocks[count:]
