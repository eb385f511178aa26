"""A user's own images and labels, made into a data set and a suite."""
