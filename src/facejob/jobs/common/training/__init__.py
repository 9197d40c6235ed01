"""What training loops share: the optimiser, feeding, checkpoints and teams of processes."""
