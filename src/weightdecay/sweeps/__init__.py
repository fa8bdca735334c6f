"""The calls that choose among engines: options in, a `Sweep` out."""
