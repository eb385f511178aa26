"""One reader a data set. Each has `DOWNLOADS`, a pattern for its files' names, and `read(files, request)`."""
