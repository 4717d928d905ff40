"""Answers when, who and where. It knows no cause by name."""
