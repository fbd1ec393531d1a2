"""The one reader of a user's folders and label tables, for `data.name=folder` and `fit` alike.

`layouts` chooses between `class_folders` and tables. A table's bytes become rows in `sheets`, its
`columns` are found, `table` reads its labels, and `matching` finds the files that it names.
"""
