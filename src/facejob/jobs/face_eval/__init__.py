"""Score an embedding model on verification and identification."""
