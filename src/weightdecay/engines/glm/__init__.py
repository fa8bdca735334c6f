"""Logistic, Poisson, gamma and Tweedie regression at many strengths."""
