"""Statistics, tables, plots and the site. Reads result files and never imports torch."""
