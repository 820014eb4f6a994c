"""The apiserver: how to reach it, and what is known of it."""
