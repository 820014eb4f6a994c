"""A throwaway real apiserver on loopback, for the demo and the tests."""
