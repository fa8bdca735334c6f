"""Minibatch SGD for linear models, at many strengths at once."""
