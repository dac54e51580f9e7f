show:
	cat report.md
