"""Reaching into a run's host: a shell, and ports."""
