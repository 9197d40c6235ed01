"""Carrying out an order of many cells."""
