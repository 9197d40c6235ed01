"""Benchmarks and the fault campaign."""
