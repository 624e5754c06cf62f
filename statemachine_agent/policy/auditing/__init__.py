"""Applies rules to runs and transcripts that have already happened."""
