"""Okabe and Ito's colours, which stay apart under each kind of colour blindness, with greys and tints of them."""

BLUE, SKY = "#0072B2", "#56B4E9"
ORANGE, VERMILION, PURPLE = "#E69F00", "#D55E00", "#CC79A7"
PALE_BLUE, PALE_ORANGE = "#B5DDF5", "#F7DDA3"
INK, QUIET, GREY, PALE, GRID, PAPER = "#1F2328", "#59636E", "#9AA3AD", "#D3D8DE", "#E9ECEF", "#FFFFFF"
GREEN = "#009E73"

PARTS = {
    "delay": VERMILION,
    "client": PALE,
    "outside": GREY,
    "body": PALE_BLUE,
    "queue": VERMILION,
    "db": ORANGE,
    "view": SKY,
    "gc": PURPLE,
    "wait": GREEN,
    "app": BLUE,
}
SIDES = {"before": ORANGE, "after": BLUE}
STATES = {"running": BLUE, "wants_gvl": ORANGE, "gc": PURPLE, "waiting": PALE, "sleeping": PALE_BLUE}
"""In the order that they are stacked."""


def choose_ink(colour: str) -> str:
    return PAPER if colour in (BLUE, VERMILION, INK) else INK


def darken_for_text(colour: str) -> str:
    """The same hue, dark enough to read."""
    return {ORANGE: "#946200", GREY: QUIET}.get(colour, colour)
