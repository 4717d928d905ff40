"""Each chart prepares a `Drawing`, which `static` or `interactive` turns into a figure.

Each kind of capture has a module of charts, which `catalog` lists. `story` lists those of a whole incident.
"""
