"""`rondo serve`: a checkpoint's policies behind HTTP."""
