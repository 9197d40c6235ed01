"""A Slurm cluster, from its login node or through SSH. All that it needs there is a shared disk."""
