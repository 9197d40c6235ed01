"""The host's half of `facejob shell` and `facejob forward`."""
