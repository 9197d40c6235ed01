"""Warm hosts, shared sweeps and spot runs, on the stand-in providers."""
