"""Leases: finding offers, booting hosts, and the steps that park or end them."""
