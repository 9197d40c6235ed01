"""What the agent tells others, and how it ends its own host's bill."""
