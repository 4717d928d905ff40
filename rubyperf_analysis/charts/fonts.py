"""Finds installed fonts for a static chart's text, and spells out the characters that none of them has."""

import functools

from matplotlib import font_manager

_BUNDLED = "DejaVu Sans"
_CJK = (
    *("Noto Sans CJK JP", "Noto Sans JP", "Source Han Sans JP", "Source Han Sans", "Hiragino Sans"),
    *("Hiragino Kaku Gothic ProN", "Yu Gothic", "Meiryo", "MS Gothic", "IPAexGothic", "IPAGothic", "TakaoGothic"),
    *("VL Gothic", "PingFang SC", "Microsoft YaHei", "Malgun Gothic", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    "Arial Unicode MS",
)


@functools.cache
def families() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [_BUNDLED, *(name for name in _CJK if name in installed)]


@functools.cache
def _characters(family: str) -> frozenset[int]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return frozenset(font_manager.get_font(path).get_charmap())


def drawable(text: str) -> str:
    """A code point such as \\u691c can be looked up and tells names apart, which an empty box cannot."""
    return "".join(
        each
        if each.isascii() or any(ord(each) in _characters(family) for family in families())
        else each.encode("unicode_escape").decode()
        for each in text
    )
