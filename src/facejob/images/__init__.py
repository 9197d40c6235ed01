"""What a job runs in: its code, its dependencies, and the image or environment that holds them."""
