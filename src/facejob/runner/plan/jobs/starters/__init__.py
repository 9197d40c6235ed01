"""Shipped with a job to start it. They run in its environment, so they use no part of facejob."""
