"""From a RowSource to the Dataset that a procedure runs on."""
