"""From a request to a checked plan: kinds of job, inputs, the dry run and the quote."""
