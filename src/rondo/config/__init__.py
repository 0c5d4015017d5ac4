"""Settings: their declarations, the builder, schedules, and their form in files."""
