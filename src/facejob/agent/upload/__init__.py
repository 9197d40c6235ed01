"""Moving finished saves into a store, and sealing the run there."""
