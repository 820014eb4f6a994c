"""The listeners, and what they do with a request."""
