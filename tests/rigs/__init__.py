"""Real servers and stand-ins for the tests and benchmarks. All of them listen on loopback."""
