"""Run folders to one HTML file that opens from disk and requests nothing."""
