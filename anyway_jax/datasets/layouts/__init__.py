"""How a tree of files holds its splits and classes: for `data.name=folder` and `fit` alike."""
