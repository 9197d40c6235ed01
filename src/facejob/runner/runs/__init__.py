"""Looking at runs, which changes nothing: snapshot, status, receipt, logs and files."""
