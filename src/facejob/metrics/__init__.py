"""A job's metrics: reading the files that hold them, and the gates that judge them."""
