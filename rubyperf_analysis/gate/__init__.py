"""The gate: one engine behind `rubyperf check` and the pytest plugin. Imports nothing, so that pytest starts fast."""
