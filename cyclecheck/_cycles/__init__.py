"""From garbage to tangles, cuts, hints and fingerprints."""
