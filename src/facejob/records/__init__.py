"""What is written down about a run, and the small languages in it: gates, globs and units."""
