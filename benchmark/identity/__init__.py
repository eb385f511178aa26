"""What a piece of work depends on, and which row its result belongs to.

- `code`: whose code a file is, and which files and libraries a user's file imports.
- `fingerprint`: a hash of values and of the user's code among them. Cache keys are made of these.
- `reads`: the files that work opens as it runs.
- `inputs`: those files and libraries, as a result names them.
- `row`: which results share a row of the leaderboard.
"""
