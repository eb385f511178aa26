"""One folder a method: its `submission.toml`, its results and, for outside methods, its code."""
