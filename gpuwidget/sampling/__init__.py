"""The way of a sample: sampler (reads drivers) → supervisor (writes the journal) → session and poller."""
