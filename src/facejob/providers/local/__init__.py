"""This machine, with no container."""
