"""The checks that `rubyperf check` and the pytest plugin run. Imports nothing, so that pytest starts fast.

`check` parses the keys, `sources` reads the captures, and `engine` runs `budgets`, `forbidden` and `baseline`.
"""
