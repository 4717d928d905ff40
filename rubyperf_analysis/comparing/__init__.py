"""Before and after: effects, intervals and verdicts. docs/compare.md gives the method and its limits.

Not named `compare`, because importing it would then hide the function `rubyperf_analysis.compare`.
"""
