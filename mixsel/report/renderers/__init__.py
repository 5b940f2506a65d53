"""One module for each output format of a Document. Renderers know no statistics."""
