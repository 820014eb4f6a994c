"""Where callers come in: the ports, their certificates, and the two protocols."""
