"""Several learners that share the updates of one policy."""
