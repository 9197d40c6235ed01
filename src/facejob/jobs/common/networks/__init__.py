"""Networks and losses that several jobs use."""
