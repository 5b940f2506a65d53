"""Results and classifiers as JSON documents."""
