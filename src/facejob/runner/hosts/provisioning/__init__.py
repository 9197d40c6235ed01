"""What a host is given: its launch, runtime and allowance, and later its letters and credentials."""
