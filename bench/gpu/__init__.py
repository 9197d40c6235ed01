"""`make gpu-check`: every job's CUDA path against its CPU path, and against a plain loop. It needs no network."""
