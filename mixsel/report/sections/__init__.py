"""The sections of a result's report. Each module builds one Document."""
