"""Data sets: their declarations, readers and stores."""
