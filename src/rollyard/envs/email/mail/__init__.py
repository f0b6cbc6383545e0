"""The mail index: reading a user's mail, writing the index, and searching one inbox of it."""
