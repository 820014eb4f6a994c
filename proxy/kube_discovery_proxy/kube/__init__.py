"""Talking to an apiserver: credentials, transport, discovery, lists and watches."""
