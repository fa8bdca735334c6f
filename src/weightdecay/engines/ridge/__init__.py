"""The closed-form optimum and its cross-validated loss, at every strength from one factorization."""
