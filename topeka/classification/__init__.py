"""Classifying the columns of a source by their values, their headers and their vendor."""
