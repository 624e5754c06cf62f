"""`Policy` and `Phases`, and the judge that applies their rules to a run as it goes."""
