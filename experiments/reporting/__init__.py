"""From stored results to tables, verdicts and the report."""
