"""Every env API behind one batched interface, and the spaces that envs use."""
