"""The reads that gather the facts for the prune guard's rules. None of them writes."""
