"""What several causes use: helpers for each kind of capture, for claims on a case, and for their wording."""
