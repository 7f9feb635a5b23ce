"""Reading SPSS, Stata and SAS files."""
