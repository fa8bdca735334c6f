"""The scikit-learn interface to the exact engine."""
