"""Arms times seeds: from a study file to runs, and from runs to a report."""
