"""The ways to fit. Each returns a `Sweep`, and knows nothing of files, plots or flags."""
