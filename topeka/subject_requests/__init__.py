"""Data subject requests: access (`show`), erasure (`forget`) and `resubscribe`."""
