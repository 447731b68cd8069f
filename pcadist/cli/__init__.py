"""Arguments, progress and printing. The work is done elsewhere."""
