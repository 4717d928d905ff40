"""Before and after: effects, intervals and verdicts. docs/compare.md gives the method and its limits.

`pairing` matches the formats of two sides, and `changes` compares each pair: the module named for its kind gathers
`evidence`, `effects` judges that with `intervals` and `drift`, and `wording` writes the sentence.

Not named `compare`, because importing it would then hide the function `rubyperf_analysis.compare`.
"""
