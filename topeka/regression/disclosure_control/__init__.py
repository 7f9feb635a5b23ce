"""Statistical disclosure control, so that a stored model reveals no person's salary."""
