"""What the job writes outside its folder, on a host that will be destroyed."""
