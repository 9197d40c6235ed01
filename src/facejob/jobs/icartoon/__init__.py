"""Recognise animated characters: fine-tune a backbone on identities and face tracks, and score it."""
