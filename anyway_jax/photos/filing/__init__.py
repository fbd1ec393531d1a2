"""Sorting files into a folder for each class, and tagging them, without losing any.

`bundles` reads the pile as sets of files, `homes` finds those that are in the folders already, and
`naming` gives each its place. The `difference` is a `plan`, which enters its steps in the `record`
before it takes them.
"""
