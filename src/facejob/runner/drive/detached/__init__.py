"""Drivers that need no terminal: in the background here, or on a machine that stays on."""
