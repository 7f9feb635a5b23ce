"""Text features: TF-IDF n-grams, and the ridge regression that turns a text into a score."""
