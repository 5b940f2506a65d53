"""Input formats, each converted to Cells or an array."""
