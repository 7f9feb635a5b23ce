"""The generalised additive model, which the settings call `curves`."""
