"""One cluster's state, and the supervised loops that keep it current."""
