"""Inferring what each column of a source holds, from its header and its first rows."""
