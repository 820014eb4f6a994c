"""Results as text: tables, Markdown, JSON, and the commands that they print."""
