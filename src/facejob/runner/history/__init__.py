"""Many runs at once: the cached catalog, queries over it, and what differs between two."""
