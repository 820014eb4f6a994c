"""A request, its flag, audit events, and the report that sums them up."""
