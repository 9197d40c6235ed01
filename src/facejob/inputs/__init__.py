"""Where a job's inputs come from. Each source has both its client's half and its host's."""
