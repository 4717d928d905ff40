"""Answers when, who and where, and knows no cause by name. The name is plural because `rp.incident` is a function."""
