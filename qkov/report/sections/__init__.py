"""What each section of the report shows.

A section is a function in `report.SECTIONS` that selects and ranks rows, and the template of the
same name, which has the words. The template gets the function's values and `arch`. The value
`metrics` goes to metrics/summary.json, and a `finding` that the template sets opens the report.
"""
