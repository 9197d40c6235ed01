"""Run a training job on any GPU host and get verified weights back."""
