"""Sources find devices and read them. They run in the sampler, so they import neither numpy nor pandas."""
