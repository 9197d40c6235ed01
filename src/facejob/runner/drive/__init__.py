"""Carrying out what was ordered: starting runs, following them, retries and sweeps."""
