"""Tells the inside of a circle from the outside."""
