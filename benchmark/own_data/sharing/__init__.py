"""Passing a suite on as a Hugging Face data set, and getting the same suite back from it."""
