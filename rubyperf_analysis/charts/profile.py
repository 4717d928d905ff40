"""The charts of a profile: its costliest frames, and flame graphs of one profile or of the difference between two."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.changes import write_headline
from rubyperf_analysis.charts.drawing import Axis, Drawing, Tree, Unavailable, View, fit_name
from rubyperf_analysis.charts.marks import Boxes, make_hover
from rubyperf_analysis.charts.rows import describe_top, draw_bars, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import suggest_name
from rubyperf_analysis.comparing.profile import is_clear_change, stabilize_name
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.kinds.profile import name_stacks, place_frames
from rubyperf_analysis.loading.captures import Capture

_NARROWEST_SHARE = 0.001
"""One pixel of a static chart."""
_VISIBLE_SHARE = 0.005
"""A narrower frame does not count towards the height of the graph."""
_FOLDED_ABOVE_LEVELS = 40
"""More levels than this do not fit a screen, so chains of frames are folded."""
_MOST_LEVELS = 150
_MOST_BOXES, _MOST_FRAMES_IN_PAGE = 6_000, 80_000
"""These bound the time to draw a chart, and the size of a report."""
_PASSED_ON_SHARE = 0.98
"""A frame that passes this share of its cost to one callee is a link of a chain."""
_LEVEL_PIXELS = 18
_FRAME_COLOURS = {
    "gems and Ruby": palette.PALE,
    "gems and Ruby, over 1% in itself": palette.ORANGE,
    "the application": palette.SKY,
    "the application, over 1% in itself": palette.BLUE,
}
_CHANGE_COLOURS = {
    "fell by half or more": palette.BLUE,
    "fell": palette.PALE_BLUE,
    "no clear change": palette.PALE,
    "rose": palette.PALE_ORANGE,
    "doubled or more": palette.VERMILION,
}


def draw_frames(capture: Capture, view: View) -> Drawing:
    table = capture.rows.filter(pl.col("self_share") > 0)
    file = pl.col("file").str.replace(r".*/", "")
    name = pl.when(pl.col("name").is_duplicated()).then(pl.format("{} ({})", "name", file))
    rows = take_top_rows(table, view, "it holds no samples").with_columns(
        name=pl.coalesce(name, "name"), below=(pl.col("total_share") - pl.col("self_share")).clip(0)
    )
    figures = [
        f"{units.percent(own)} self" + (f", {units.percent(total)} total" if total is not None else "")
        for own, total in rows.select("self_share", "total_share").rows()
    ]
    hover = (list(filter(None, lines)) for lines in zip(rows["name"], rows["file"], figures, strict=True))
    parts = [("self_share", palette.BLUE, "in the frame itself"), ("below", palette.PALE, "in what it calls")]
    title = f"{fit_name(rows['name'][0])} itself takes {units.percent(rows['self_share'][0])} of the profile"
    notes = [describe_top(rows.height, table.height, "frame")]
    return draw_bars(title, notes, "share of the profile", rows, parts, figures, hover, "share")


@dataclass(eq=False)
class Node:
    name: str
    totals: NDArray[np.float64]
    """The sums of the stacks that pass through it. The first is its width."""
    own: float = 0.0
    """The width of the stacks that end in it."""
    children: list["Node"] = field(default_factory=list)

    @property
    def passes_on(self) -> bool:
        return any(child.totals[0] >= _PASSED_ON_SHARE * self.totals[0] for child in self.children)


@dataclass(frozen=True)
class Layout:
    boxes: list[tuple[Node, float, int]]
    """Each with its left edge and its level."""
    levels: int
    note: str


def draw_flame(capture: Capture, view: View) -> Drawing:
    stacks, own_frames = _read_stacks(capture), _list_own_frames(capture)
    self_shares = dict(stacks.group_by(pl.col("stack").list.last()).agg(pl.col("share").sum()).rows())

    def describe(node: Node) -> tuple[str, str]:
        _, share, samples = node.totals
        itself = units.percent(share * node.own / node.totals[0])
        samples = units.counted(round(samples), "sample")
        figures = f"{units.percent(share)} of the profile ({samples}), {itself} in itself here"
        owner = "the application" if node.name in own_frames else "gems and Ruby"
        return f"{owner}, over 1% in itself" if self_shares.get(node.name, 0) >= 0.01 else owner, figures

    name, share = capture.rows.select("name", "self_share").row(0)
    title = f"The costliest frame is {fit_name(name)}, with {units.percent(share)} of the profile in itself"
    focused = _focus_stacks(stacks.with_columns(width="share"), view, capture)
    graph = _Graph(focused, ["width", "share", "samples"], describe, _FRAME_COLOURS, own_frames)
    if view.focus:
        share = focused.select(pl.sum("share")).item()
        title = f"{fit_name(view.focus)} has {units.percent(share)} of the profile, with all that it calls"
    notes = ["A box is as wide as the cost of a frame with all that it calls. Its callees are in order of name."]
    return graph.draw(title, notes, f"share of {fit_name(view.focus) if view.focus else 'the profile'} (%)")


def draw_flame_change(change: Change, view: View) -> Drawing:
    """A box is as wide as its costs on both sides together, so that a frame which is gone still shows."""
    old, new = _read_stacks(change.before), _read_stacks(change.after)
    if change.overall.is_empty():
        raise Unavailable("the two profiles have no costs to compare")
    metric, was, now = change.overall.select("metric", "before", "after").row(0)
    sides = [
        stacks.select(
            pl.col("stack").list.eval(stabilize_name(pl.element())),
            (pl.col("share") * cost).alias(name),
            # The variance of a count of samples is that count.
            variance=(pl.col("share") * cost) ** 2 / pl.col("samples").clip(1),
        )
        for name, stacks, cost in (("before", old, was), ("after", new, now))
    ]
    both = pl.concat(sides, how="diagonal").fill_null(0)
    both = both.with_columns(width=(pl.col("before") + pl.col("after")) / (was + now))

    def describe(node: Node) -> tuple[str, str]:
        _, before, after, variance = map(float, node.totals)
        if not is_clear_change(before, after, variance):
            entry = "no clear change"
        elif after > before:
            entry = "doubled or more" if after >= 2 * before else "rose"
        else:
            entry = "fell by half or more" if before >= 2 * after else "fell"
        return entry, f"{units.human(metric, before)} → {units.human(metric, after)}"

    title, notes = write_headline(change, change.rows.with_columns(name=pl.format("{} itself", "name")))
    notes.append("Colour is the change in a frame's cost, its callees included, where that is beyond noise.")
    amounts = ["width", "before", "after", "variance"]
    own_frames = _list_own_frames(change.before) | _list_own_frames(change.after)
    graph = _Graph(_focus_stacks(both, view, change.after), amounts, describe, _CHANGE_COLOURS, own_frames)
    return graph.draw(title, notes, "share of the cost before and after together (%)")


def _read_stacks(capture: Capture) -> pl.DataFrame:
    if capture.is_saved:
        raise Unavailable("a saved summary keeps no stacks. Name the profile itself")
    if "stacks" not in capture.summary.tables:
        raise Unavailable("it has no stacks. Record stackprof with `raw: true`, or name `perf script` output")
    stacks = name_stacks(capture.summary)
    if capture.rows.is_empty() or not stacks["weight"].sum():
        raise Unavailable("it holds no samples")
    templates = place_frames(capture.summary).filter(label=pl.col("path")).unique("name")
    named = pl.col("stack").list.eval(pl.element().replace(templates["name"], templates["label"]))
    return stacks.select(named, "samples", share=pl.col("weight") / pl.col("weight").sum())


def _list_own_frames(capture: Capture) -> set[str]:
    frames = place_frames(capture.summary).filter("is_app")
    return {*frames["name"], *frames["label"]}


def _focus_stacks(stacks: pl.DataFrame, view: View, capture: Capture) -> pl.DataFrame:
    """The stacks from the outermost call of the frame on, as wide together as the whole."""
    if view.focus is None:
        return stacks
    stack = pl.col("stack")
    kept = stacks.filter(stack.list.contains(view.focus), pl.col("width") > 0)
    if kept.is_empty():
        hint = suggest_name(view.focus, stacks["stack"].explode().unique()) or " The table lists them."
        raise UsageError(f"{capture.name}: there is no frame {view.focus!r}.{hint}")
    first = stack.list.eval(pl.element() == view.focus).list.arg_max()
    return kept.with_columns(stack.list.slice(first), pl.col("width") / pl.col("width").sum())


@dataclass(frozen=True, eq=False)
class _Graph:
    stacks: pl.DataFrame
    amounts: list[str]
    describe: Callable[[Node], tuple[str, str]]
    """A box's entry in the legend, and its figures."""
    colours: dict[str, str]
    own_frames: set[str]

    def draw(self, title: str, notes: list[str], measure: str) -> Drawing:
        layout = lay_out_boxes(self.stacks, self.amounts, self.own_frames)
        classes, figures = zip(*(self.describe(node) for node, _, _ in layout.boxes), strict=True)
        edges = [(node.name, 100 * x, 100 * (x + node.totals[0]), y, y + 1) for node, x, y in layout.boxes]
        table = pl.DataFrame(edges, schema=["label", "x0", "x1", "y0", "y1"], orient="row")
        table = table.with_columns(make_hover(zip(table["label"], figures, strict=True)), order=pl.int_range(pl.len()))
        marks = [
            Boxes(part, colour, name, outlined=True)
            for name, colour in self.colours.items()
            if (part := table.filter(pl.Series(classes) == name)).height
        ]
        levels = max(layout.levels, 4)
        x, y = Axis(measure, 0, 100), Axis("", 0, levels, ticks=())
        return Drawing(title, notes, x, y, marks, _LEVEL_PIXELS * levels, tree=self._make_tree, left_out=layout.note)

    def _make_tree(self) -> Tree:
        nodes, narrowest = _list_frames(self.stacks, self.amounts, self.own_frames)
        rows = []
        for node, level, is_folded in nodes:
            (entry, figures), is_app = self.describe(node), node.name in self.own_frames
            rows.append((level, node.name, float(node.totals[0]), self.colours[entry], figures, is_app, is_folded))
        columns = ["level", "label", "share", "colour", "figures", "is_app", "is_folded"]
        return Tree(pl.DataFrame(rows, columns, orient="row"), narrowest)


def lay_out_boxes(stacks: pl.DataFrame, amounts: Sequence[str], kept: Collection[str] = ()) -> Layout:
    """`stack` holds names, root first. The first of `amounts` gives the widths, and adds up to 1.

    Frames with a `kept` name are never folded.
    """
    narrowest = _NARROWEST_SHARE
    while True:
        root, pruned, _ = _build_tree(stacks, amounts, narrowest)
        boxes = _place_boxes(root, None)
        every = len(boxes)
        if _count_visible_levels(boxes) > _FOLDED_ABOVE_LEVELS:
            boxes = _place_boxes(root, kept)
        if len(boxes) <= _MOST_BOXES or narrowest > 0.02:
            break
        narrowest *= 2
    levels = min(_count_visible_levels(boxes) + 2, _MOST_LEVELS)
    low = [box for box in boxes if box[2] < levels]
    left_out = [
        f"frames under {narrowest:.1%}" if pruned else "",
        f"{every - len(boxes):,} frames inside chains that pass nearly all their cost on" if every > len(boxes) else "",
        f"levels above {levels}" if len(low) < len(boxes) else "",
    ]
    note = f"Left out: {'; '.join(filter(None, left_out))}." if any(left_out) else ""
    return Layout(low, 1 + max(level for _, _, level in low), note)


def _list_frames(
    stacks: pl.DataFrame, amounts: Sequence[str], kept: Collection[str]
) -> tuple[list[tuple[Node, int, bool]], float]:
    """Each frame with its level and whether it is folded at first, and the share below which frames are left out."""
    for narrowest in (1e-12, *(_NARROWEST_SHARE * 2**power for power in range(-3, 6))):
        root, pruned, count = _build_tree(stacks, amounts, narrowest, _MOST_FRAMES_IN_PAGE)
        if count <= _MOST_FRAMES_IN_PAGE:
            break
    folding = _count_visible_levels(_place_boxes(root, None)) > _FOLDED_ABOVE_LEVELS
    nodes, pending = [], [(root, 0, False)]
    while pending:
        node, level, in_chain = pending.pop()
        nodes.append((node, level, folding and _is_folded(node, in_chain, kept)))
        pending += [(child, level + 1, node.passes_on) for child in reversed(node.children)]
    return nodes, narrowest * (pruned and narrowest > 1e-12)


def _is_folded(node: Node, in_chain: bool, kept: Collection[str]) -> bool:
    """A chain such as Rack's middleware keeps only its two ends."""
    return in_chain and node.passes_on and node.name not in kept


def _count_visible_levels(boxes: list[tuple[Node, float, int]]) -> int:
    """A sliver of deep recursion must not make the whole graph tall."""
    return 1 + max(level for node, _, level in boxes if node.totals[0] >= _VISIBLE_SHARE)


def _build_tree(
    stacks: pl.DataFrame, amounts: Sequence[str], narrowest: float, most: float = np.inf
) -> tuple[Node, bool, int]:
    """Return the root, whether frames under `narrowest` were left out, and the number of nodes.

    It goes level by level, so that the stacks of a narrow frame cost nothing further, and stops beyond `most`
    nodes.
    """
    flat = stacks["stack"].explode()
    names = flat.unique().sort()
    ids = flat.cast(pl.Enum(names)).to_physical().to_numpy()
    lengths = stacks["stack"].list.len().cast(pl.Int64).to_numpy()
    starts, values = np.cumsum(lengths) - lengths, stacks.select(amounts).cast(pl.Float64).to_numpy()
    root = Node("all", values.sum(axis=0))
    level, pruned, count = {0: root}, False, 1
    alive, parents = np.arange(stacks.height), np.zeros(stacks.height, np.int64)
    for depth in range(int(lengths.max())):
        keys, index = np.unique(parents * len(names) + ids[starts[alive] + depth], return_inverse=True)
        totals = np.stack([np.bincount(index, column, len(keys)) for column in values[alive].T], axis=1)
        ends = lengths[alive] == depth + 1
        own, wide = np.bincount(index, values[alive, 0] * ends, len(keys)), totals[:, 0] >= narrowest
        above = {
            int(at): Node(names[int(keys[at] % len(names))], totals[at], float(own[at])) for at in np.flatnonzero(wide)
        }
        for at, node in above.items():
            level[int(keys[at] // len(names))].children.append(node)
        level, pruned, going_on = above, pruned or not wide.all(), wide[index] & ~ends
        alive, parents = alive[going_on], index[going_on]
        count += len(above)
        if not alive.size or count > most:
            break
    return root, pruned, count


def _place_boxes(root: Node, kept: Collection[str] | None) -> list[tuple[Node, float, int]]:
    """Each node with its left edge and level. Chains are folded, but for `kept` names, unless that is None."""
    boxes, pending = [], [(root, 0.0, 0, False)]
    while pending:
        node, left, level, in_chain = pending.pop()
        if kept is None or not _is_folded(node, in_chain, kept):
            boxes.append((node, left, level))
            level += 1
        for child in node.children:
            pending.append((child, left, level, node.passes_on))
            left += float(child.totals[0])
    return boxes
