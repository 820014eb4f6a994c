"""The checks of CRDs and of their objects."""
