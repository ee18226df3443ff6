"""Rules that any checkpointed graph engine must keep, drawn from faults that users of others report."""
