"""The loss and the metrics of a whole data set, however it is cut into batches."""
