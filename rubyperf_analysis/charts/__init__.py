"""Each chart prepares a `Drawing`, which `static` or `interactive` turns into a figure. `catalog` lists them."""
