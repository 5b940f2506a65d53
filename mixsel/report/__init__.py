"""Reports: sections build a Document from a result, and renderers write it in each format."""
