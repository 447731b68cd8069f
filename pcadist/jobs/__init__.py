"""Each job: plan, compute what is missing, publish."""
