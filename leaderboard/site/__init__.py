"""The static site. It loads nothing from the network, and works from a folder without a server."""
