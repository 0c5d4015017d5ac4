"""Results, live progress and run folders."""
