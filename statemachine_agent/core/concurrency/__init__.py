"""Tasks, threads, processes and the clock. Nothing here knows what a run is."""
