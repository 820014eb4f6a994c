"""Applications, what they depend on, where they deploy, and cluster Secrets."""
