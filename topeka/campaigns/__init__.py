"""Plan campaigns, export audiences to advertising platforms, and measure the resulting lift."""
