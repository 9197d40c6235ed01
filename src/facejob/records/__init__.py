"""The models of what is stored and sent: specs, manifests, results, leases and receipts."""
