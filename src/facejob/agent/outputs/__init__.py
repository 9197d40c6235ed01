"""What the job writes: watching it, telling finished saves from unfinished ones, and storing restore points."""
