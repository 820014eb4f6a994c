"""The names of APIs, releases and tables, and the one answer to whether an API is removed."""
