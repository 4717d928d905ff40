"""What strace and ltrace share: the `-c` table, and the raw trace with its prefixes and split calls."""
