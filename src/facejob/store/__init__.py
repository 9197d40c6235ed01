"""Storage: three back ends behind one protocol, the layout of a run, and verified transfer."""
