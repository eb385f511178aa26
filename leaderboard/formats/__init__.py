"""Tables as text, in each format. Names from users are escaped here and nowhere else."""
