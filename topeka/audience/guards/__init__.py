"""The outcome guards, which fail a scoring run whose audiences would change implausibly."""
