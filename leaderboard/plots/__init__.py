"""The leaderboard's scatter plots, for the site and as files for a paper."""
