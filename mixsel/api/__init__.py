"""The user-facing functions and classes. Each delegates to a lower layer."""
