"""What a cluster or a tree of files holds. This reads, and never judges."""
