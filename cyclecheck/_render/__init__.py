"""Results as text, charts, Markdown and HTML."""
