"""What a sweep returns: losses with their standard errors, the choice and the verdict."""
