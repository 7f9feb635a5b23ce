"""Report on runs: their outcomes and summaries, the project's health, charts and the HTML page."""
