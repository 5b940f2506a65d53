"""What is asked of a result afterwards: tables, the bootstrap, profiles, draws, other steps."""
