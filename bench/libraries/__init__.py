"""Unchanged scripts on real training libraries, which lose their host and must resume."""
