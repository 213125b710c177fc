"""Other tools' logs, and a Prometheus server's series, as recordings. docs/logs.md describes the formats.

A file is read as `LogText`. Its reader in `formats` makes that a `Log`, usually by way of a `LogTable` whose headings
are looked up in `columns`. `identity` finds each row's device, `time_axis` and `hardware` fill in what the log leaves
out, and `opening` joins the logs of several nodes. `prometheus` fetches series, and `series` makes them a `Log`.
"""
