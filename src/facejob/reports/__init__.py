"""Runs side by side, as tables and as a web page."""
