"""Long checks of Slurm and of jobs on several nodes, on real clusters."""
