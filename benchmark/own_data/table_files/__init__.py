"""Label tables in the files that people save them as."""
