"""From the paths that a user names to clean lines of text."""
