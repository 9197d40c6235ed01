"""Finding what takes space, and deleting what is no longer wanted. Each part plans first, so that it can be shown."""
