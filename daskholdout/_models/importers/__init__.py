"""One module for each family of estimators or preprocessing steps that is turned into data."""
