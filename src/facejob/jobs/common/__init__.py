"""Training parts that the built-in jobs share."""
