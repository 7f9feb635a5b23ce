"""Model metrics, the promotion gate, and drift detection."""
