"""The job itself: its folder, inputs, processes, log, limits and GPU."""
