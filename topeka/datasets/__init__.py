"""The public files that Topeka downloads: their addresses, their cache, and how they are parsed."""
