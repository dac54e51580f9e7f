"""What goes into the audit log, and the redaction that comes first."""
