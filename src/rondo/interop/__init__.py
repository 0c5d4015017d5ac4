"""Other formats than Rondo's own."""
