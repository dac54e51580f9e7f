"""One checker for each exercise. Its handout, starter and solution are in `labs/material`."""
