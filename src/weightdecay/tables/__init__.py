"""From a table as people save it to a model file and predictions."""
