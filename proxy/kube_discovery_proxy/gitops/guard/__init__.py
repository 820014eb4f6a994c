"""The rules of the prune guard: pure functions from facts to a decision.

docs/prune-guard.md gives their reasons, and serve/ gathers the facts.
"""
