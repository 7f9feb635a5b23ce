"""Classifying consumer records as adults, possible minors or of unknown age."""
