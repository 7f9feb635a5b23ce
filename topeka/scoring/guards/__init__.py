"""The source guards, which fail a scoring run whose consumer columns look corrupt."""
