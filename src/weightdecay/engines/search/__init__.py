"""Which learning rates and decays to train. It knows nothing of how a run is trained."""
