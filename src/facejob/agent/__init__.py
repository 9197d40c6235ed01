"""What runs on the host beside the job: supervise, sync, seal, release."""
