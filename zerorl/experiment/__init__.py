"""A run from its spec to its report: preparation, stages, evaluation and the views of the result."""
