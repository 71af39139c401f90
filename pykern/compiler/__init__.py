"""From a signature to code: specialisation, the order of the passes, and the cache."""
