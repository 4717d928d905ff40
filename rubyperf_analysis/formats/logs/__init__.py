"""What the logs of requests and jobs share, and those of them that a table of keys describes."""
