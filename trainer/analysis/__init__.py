"""Questions about finished runs: which columns matter, and which run is best."""
