"""A strength for each group of weights, learnt from the marginal likelihood, for every family."""
