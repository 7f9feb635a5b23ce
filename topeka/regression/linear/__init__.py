"""The linear model, which the settings call `plane`."""
