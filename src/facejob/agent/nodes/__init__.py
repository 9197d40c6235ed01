"""A job on several nodes. Node 0 has the agent, which leads; each other node has a follower."""
