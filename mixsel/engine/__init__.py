"""From a procedure and a table to a Selection. The engine prints nothing."""
