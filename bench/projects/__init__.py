"""Projects in the styles that people write, each run with no edit on every kind of host."""
