"""The scikit-learn interface to the linear engines."""
