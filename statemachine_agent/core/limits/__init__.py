"""What holds a run to its bounds: the ledger, the estimate, the deadline and the step limit."""
