"""Tell whether an image shows a human face."""
