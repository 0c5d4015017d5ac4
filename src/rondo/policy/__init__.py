"""A network and its pipelines. A policy acts, and knows nothing of learning."""
