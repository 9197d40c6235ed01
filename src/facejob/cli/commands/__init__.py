"""What each command takes, and which part of the runner it calls."""
