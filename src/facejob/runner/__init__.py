"""The client's verbs: plan, launch, follow, recover, sweep, publish."""
