"""Miranda et al.'s synthetic benchmark, whose true diversity is known."""
