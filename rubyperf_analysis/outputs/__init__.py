"""Text, JSON, Markdown, HTML and exports. They lay out what other packages computed.

Each `*_page` module says what a page holds, as `blocks`, which `terminal`, `markdown` and `html` render.
"""
