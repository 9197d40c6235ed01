"""Real runs under random faults, judged without facejob's help."""
