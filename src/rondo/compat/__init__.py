"""Other libraries' names for things, translated at the edge. Nothing below imports this."""
