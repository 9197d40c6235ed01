"""Finding what a large file shares with another version of it, so that only the rest has to travel."""
