"""The first item of a worker's answer. The second is a pickle, or empty if it went by the depot."""

RETURNED = 0
RAISED = 1  # the pickle is of errors.Report
WITHDRAWN = 2
