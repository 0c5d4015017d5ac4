"""Objects that live in other processes, here or on Ray, and take one call at a time."""
