"""Pictures to descriptors, search, evaluation and reports."""
