"""A host that serves one run after another."""
