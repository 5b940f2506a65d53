"""Model-level code that bundles share. Every module here is public."""
