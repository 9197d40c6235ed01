"""`runs rerun`: a plan from what an earlier run stored."""
