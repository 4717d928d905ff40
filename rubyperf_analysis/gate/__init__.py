"""The checks that `rubyperf check` and the pytest plugin run. Imports nothing, so that pytest starts fast."""
