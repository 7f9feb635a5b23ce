"""Proposing features: pairing training and consumer columns, and inferring their conversions."""
