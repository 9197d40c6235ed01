"""What every layer may use: errors, settings, secrets, threads, units, globs and safe text."""
