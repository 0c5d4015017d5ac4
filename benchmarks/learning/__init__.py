"""What each algorithm scores at the end of a budget."""
