"""Text, JSON, Markdown, HTML, notebooks and exports. They lay out what other modules computed."""
